"""What the estimators share: checking a call's inputs, and handing them to the core."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from schuss._core import Learner, Params, is_readable
from schuss._export import to_sklearn
from schuss._fitted import Fitted, same_targets, starting_weights
from schuss._inputs import as_rows, as_weights, feature_names
from schuss._progress import observe
from schuss._storage import Storable
from schuss._targets import Classes, Targets
from schuss._types import Array, Floats, Input

# What the core can predict.
SCORE, VALUE, PROBABILITY, LOG_PROBABILITY = range(4)


class BaseSGD(Storable, CallbackSupportMixin, BaseEstimator):
    """A linear model that the core trains."""

    _task: ClassVar[str]
    _parameter_names: ClassVar[tuple[str, ...]]
    _read_settings: ClassVar[Callable[[dict[str, Any]], tuple[Any, ...]]]
    random_state: Any
    warm_start: bool = False
    class_weight: Any = None
    penalty_scale: Any = "auto"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("schuss.") and "__init__" in vars(cls):
            # A user's subclass inherits these, whatever parameters it adds or fixes.
            cls._parameter_names = tuple(inspect.signature(cls).parameters)
            cls._read_settings = itemgetter(*cls._parameter_names)

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__`."""
        self.__dict__.update({name: arguments[name] for name in self._parameter_names})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks the parameters that have been added since.
        added = {"penalty_scale": "auto", "half_life": None}
        super().__setstate__({name: added[name] for name in self._parameter_names if name in added} | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def to_sklearn(self) -> Any:
        """Convert to a fitted scikit-learn estimator that makes the same predictions.

        Returns
        -------
        estimator
            The estimator of the same name where it has this model; otherwise `LogisticRegression`,
            `TweedieRegressor`, `QuantileRegressor`, or one of them for each column of y.
        """
        return to_sklearn(self)

    def _discover(self, y: Input) -> tuple[Targets, Any]:
        """Return what kind of target y is, and y encoded as that."""
        raise NotImplementedError

    def _params(self, targets: Targets, **overrides: Any) -> Params:
        values = {name: getattr(self, name) for name in self._parameter_names} | overrides
        values["random_state"] = _seed(values["random_state"])
        values["n_jobs"] = _threads(values.get("n_jobs"))
        if isinstance(self.class_weight, dict):
            values["class_weight"] = (
                targets.weights(self.class_weight) if isinstance(targets, Classes) else "balanced"
            )
        return Params(self._task, values)

    def _settings(self) -> tuple[Any, ...]:
        """Return the parameters in a form that shows any later change, in place too."""
        settings = type(self)._read_settings(self.__dict__)
        if self.class_weight is None and type(self.penalty_scale) is str:
            return settings
        return tuple(map(_snapshot, settings))

    def _rows_for(self, fitted: Fitted, X: Input, *, allow_empty: bool = False) -> Any:
        """Return X as rows with the columns that `fitted` was trained on."""
        names, columns = fitted.feature_names, fitted.core.columns
        if names is None and is_readable(X, columns):
            return X
        given = getattr(X, "columns", None)
        if (given is not None) if names is None else (given is None or list(given) != names.tolist()):
            _match_names(self, fitted, X)
        rows = as_rows(X, allow_empty=allow_empty)
        if rows.shape[1] != columns:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} "
                f"is expecting {columns} features as input."
            )
        return rows

    def _most_threads(self) -> int:
        return int(_threads(getattr(self, "n_jobs", None)))

    def _predict(self, X: Input, what: int) -> tuple[Fitted, Array]:
        fitted = self._fitted
        if fitted is None or self._edits:
            fitted = self._model()
        core, single = fitted.core, fitted.single_scores
        result = core.predict(X, what, single, self._most_threads) if fitted.feature_names is None else None
        if result is None:
            result = core.predict(self._rows_for(fitted, X), what, single, self._most_threads)
            assert result is not None
        return fitted, result

    def _fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input,
        start: tuple[Input, Input] = (None, None),
        validation: tuple[Input, Input, Input] = (None, None, None),
        **overrides: Any,
    ) -> Self:
        previous = self._warm_model()
        rows = as_rows(X) if previous is None else self._rows_for(previous, X)
        targets, encoded = self._discover(y)
        params = self._params(targets, **overrides)
        data = rows, encoded, as_weights(sample_weight, rows.shape[0])
        wrap = partial(
            Fitted, targets=targets, feature_names=feature_names(X), single=rows.dtype == np.float32
        )

        held = None
        X_val, y_val, weight_val = validation
        if X_val is not None or y_val is not None:
            if X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together.")
            held_rows = self._rows_for(wrap(Learner(params, targets.kind, rows.shape[1], False)), X_val)
            held = held_rows, targets.encode(y_val), as_weights(weight_val, held_rows.shape[0])

        weights = self._start(targets, rows.shape[1], start, previous)
        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        with observe(self, wrap, rows.shape[0], X=X, y=y, metadata=metadata) as observer:
            self._adopt(wrap(Learner.fit(params, targets.kind, data, held, weights, observer)))
        return self

    def _warm_model(self) -> Fitted | None:
        return self._model() if self.warm_start and self.__sklearn_is_fitted__() else None

    def _start(
        self, targets: Targets, columns: int, start: tuple[Input, Input], previous: Fitted | None
    ) -> tuple[Floats, Floats] | None:
        """Return the weights to start from: those given, or else those of a warm start."""
        coef, intercept = start
        if previous is not None:
            if not same_targets(previous.targets, targets):
                raise ValueError(
                    "warm_start needs the same classes or outputs as the last fit: set warm_start=False."
                )
            old = previous.core.weights()
            coef, intercept = old[0] if coef is None else coef, old[1] if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        return starting_weights(
            targets, columns, coef, intercept, ("coef_init", f"{self._intercept_name}init")
        )

    def _warn(self, found: Iterable[tuple[str, bool]]) -> None:
        for message, about_convergence in found:
            warnings.warn(message, ConvergenceWarning if about_convergence else UserWarning, stacklevel=6)

    def _adopt(self, fitted: Fitted) -> None:
        # Warnings come first: turned into errors, they must leave the old model too.
        self._warn(fitted.core.warnings)
        self.__dict__.update(_fitted=fitted, _edits=None)


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value)
    return np.asarray(value).tobytes() if hasattr(value, "__len__") and not isinstance(value, str) else value


def _match_names(estimator: BaseSGD, fitted: Fitted, X: Input) -> None:
    """Let scikit-learn compare the column names, so that its errors and warnings are the familiar ones."""
    stand_in = type(type(estimator).__name__, (BaseEstimator,), {})()
    if fitted.feature_names is not None:
        stand_in.feature_names_in_ = fitted.feature_names
    validate_data(stand_in, X, reset=False, skip_check_array=True)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64:
        return int(random_state)
    if random_state is not None and not isinstance(random_state, np.random.RandomState):
        raise ValueError(
            f"random_state={random_state!r} is not valid: "
            "it must be None, an integer of 0 or more, or a RandomState"
        )
    return int(check_random_state(random_state).randint(2**31 - 1))


def _threads(n_jobs: Any) -> Any:
    if n_jobs is None:
        return 1
    return (
        max(cpu_count() + 1 + int(n_jobs), 1) if isinstance(n_jobs, Integral) and int(n_jobs) < 0 else n_jobs
    )
