"""Everything an estimator has learned, in one object, and the attributes that show it.

An estimator replaces that object in a single assignment, so a call that fails leaves the old one, and
another thread sees one or the other.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from schuss._core import Learner, Params
from schuss._inputs import as_floats, is_sparse
from schuss._targets import Classes, Labels, Targets, Values
from schuss._types import Array, Floats

T = TypeVar("T")


@dataclass(slots=True)
class Fitted:
    core: Learner
    targets: Targets
    feature_names: Array | None = None
    single: bool = False
    """Whether it was trained on float32, and so shows its weights as float32."""
    sparse: bool = False
    settings: tuple[Any, ...] | None = None
    """The estimator's parameters when the core last got them."""
    shown: tuple[Any, Floats, int] | None = field(default=None, init=False)
    single_scores: bool = field(init=False)

    def __post_init__(self) -> None:
        # As in scikit-learn, a lone model keeps its intercept, and so its scores, in float64.
        self.single_scores = self.single and models(self.targets) > 1

    def weights(self) -> tuple[Any, Floats]:
        """Return `coef_` and `intercept_`, read-only so that an edit raises rather than gets lost."""
        shown = self.shown
        if shown is None or shown[2] != self.core.steps:
            coef, intercept, steps = self.core.weights()
            flat = len(coef) == 1 and not isinstance(self.targets, Classes)
            weights: Any = (coef[0] if flat else coef).astype(
                np.float32 if self.single else np.float64, copy=False
            )
            if self.sparse:
                weights = sp.csr_array(weights) if flat else sp.csr_matrix(weights)
            intercept = intercept.astype(np.float32) if self.single_scores else intercept
            self.shown = shown = frozen(weights), frozen(intercept), steps
        return shown[:2]


def models(targets: Targets) -> int:
    """Return the number of linear models."""
    kind, count = targets.kind
    return 1 if kind == "classes" and count == 2 else count


def frozen(array: T) -> T:
    parts: Any = array
    for part in (parts.data, parts.indices, parts.indptr) if is_sparse(parts) else (parts,):
        part.flags.writeable = False
    return array


class learned(Generic[T]):
    """A fitted attribute. An assigned value waits among the edits until the model is next used."""

    def __init__(self, read: Callable[[Any, Fitted], T]) -> None:
        self.read, self.name, self.__doc__ = read, read.__name__, read.__doc__

    def __get__(self, estimator: "FittedAttributes | None", owner: type) -> T:
        if estimator is None:
            return self  # type: ignore[return-value]
        if estimator._edits and self.name in estimator._edits:
            return estimator._edits[self.name]  # type: ignore[no-any-return]
        if estimator._fitted is None:
            raise AttributeError(
                f"{owner.__name__!r} object has no attribute {self.name!r}: it is not fitted yet"
            )
        return self.read(estimator, estimator._fitted)

    def __set__(self, estimator: "FittedAttributes", value: Any) -> None:
        if value is not None and self.name in (
            "coef_",
            "intercept_",
            "offset_",
            "classes_",
            "feature_names_in_",
        ):
            value = frozen(value.tocsr(copy=True) if is_sparse(value) else np.array(value))
        estimator._edits = {**(estimator._edits or {}), self.name: value}


class FittedAttributes:
    """The attributes that all estimators have once fitted, and what assigning to them does."""

    _fitted: Fitted | None = None
    _edits: dict[str, Any] | None = None
    _intercept_name: ClassVar[str] = "intercept_"

    def _params(self, targets: Targets, **overrides: Any) -> Params:
        raise NotImplementedError

    def _targets_of_weights(self, coef: Floats) -> Targets:
        """Return what a model with assigned weights predicts."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None or "coef_" in (self._edits or ())

    def _model(self) -> Fitted:
        if self._edits:
            self._fitted, self._edits = self._edited(self._edits), None
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._fitted

    def _edited(self, edits: dict[str, Any]) -> Fitted:
        old, name = self._fitted, self._intercept_name
        if old is not None and not edits.keys() & {"coef_", name, "classes_", "t_"}:
            return replace(old, feature_names=edits.get("feature_names_in_", old.feature_names))
        if old is None and not edits.keys() >= {"coef_", name}:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted: call 'fit', or assign coef_ and {name}."
            )
        coef, intercept, steps = old.core.weights() if old else (np.empty(0), np.empty(0), 0)
        if "coef_" in edits:
            coef = np.atleast_2d(as_floats(edits["coef_"], "coef_"))
        if name in edits:
            intercept = as_floats(edits[name], name) * (-1.0 if name == "offset_" else 1.0)
        steps = max(int(edits.get("t_", steps + 1)) - 1, 0)
        targets = self._targets_of_weights(coef)
        weights = starting_weights(targets, coef.shape[-1], coef, intercept, ("coef_", name))
        sparse = is_sparse(edits["coef_"]) if "coef_" in edits else old is not None and old.sparse
        if old is not None and (old.core.kind, old.core.columns) == (targets.kind, coef.shape[-1]):
            names = edits.get("feature_names_in_", old.feature_names)
            return replace(
                old,
                core=old.core.with_weights(weights, steps),
                targets=targets,
                feature_names=names,
                sparse=sparse,
            )
        core = Learner.from_weights(self._params(targets), targets.kind, weights, steps)
        single = "coef_" in edits and edits["coef_"].dtype == np.float32
        return Fitted(core, targets, edits.get("feature_names_in_"), single, sparse)

    @learned
    def coef_(self, fitted: Fitted) -> Any:
        """The weights. Assign a new array to change them."""
        return fitted.weights()[0]

    @learned
    def n_features_in_(self, fitted: Fitted) -> int:
        """The number of columns of X."""
        return fitted.core.columns

    @learned
    def feature_names_in_(self, fitted: Fitted) -> Array:
        """The column names of X, if it had names that are all strings."""
        if fitted.feature_names is None:
            raise AttributeError(
                "The model was fitted without feature names, so it has no 'feature_names_in_'."
            )
        return fitted.feature_names

    @learned
    def n_iter_(self, fitted: Fitted) -> int:
        """The number of passes over the rows in the last call that trained."""
        return fitted.core.epochs

    @learned
    def t_(self, fitted: Fitted) -> float:
        """The number of rows trained on, once for each pass, plus one."""
        return fitted.core.steps + 1.0

    @learned
    def learning_rate_(self, fitted: Fitted) -> str:
        """What ran: a schedule, "newton", or "scale_free+newton"."""
        return fitted.core.method

    @learned
    def gap_(self, fitted: Fitted) -> Floats:
        """How far each linear model may be above its optimum, as a share of it; NaN if unchecked."""
        gaps = fitted.core.numbers("gaps")
        return gaps if len(gaps) else np.full(models(fitted.targets), np.nan)

    @learned
    def penalty_scale_(self, fitted: Fitted) -> Floats:
        """The unit in which each column's weight was penalized."""
        return fitted.core.numbers("penalty_scales")

    @learned
    def target_scale_(self, fitted: Fitted) -> float | Floats | None:
        """What y was divided by for the penalty."""
        return _by_output(fitted, "target_scales")

    @learned
    def epsilon_(self, fitted: Fitted) -> float | Floats | None:
        """The loss's `epsilon`, in the units of y; None if it has none."""
        return _by_output(fitted, "epsilons")

    @learned
    def history_(self, fitted: Fitted) -> dict[str, Array]:
        """Each pass's record, as columns for `pandas.DataFrame`."""
        records = np.array(fitted.core.history, np.float64).reshape(-1, 4)
        columns = zip(["objective", "validation_score", "step_size", "seconds"], records.T, strict=True)
        return {"epoch": np.arange(1, len(records) + 1), **dict(columns)}

    def sparsify(self) -> Self:
        """Show `coef_` as a sparse matrix.

        Returns
        -------
        self
            The estimator.
        """
        self._fitted = replace(self._model(), sparse=True)
        return self

    def densify(self) -> Self:
        """Show `coef_` as an array again.

        Returns
        -------
        self
            The estimator.
        """
        self._fitted = replace(self._model(), sparse=False)
        return self


def _by_output(fitted: Fitted, name: str) -> float | Floats | None:
    numbers = fitted.core.numbers(name)
    if isinstance(fitted.targets, Values) and len(numbers) > 1:
        return numbers
    return float(numbers[0]) if len(numbers) else None


def starting_weights(
    targets: Targets, columns: int, coef: Any, intercept: Any, names: tuple[str, str]
) -> tuple[Floats, Floats]:
    """Return weights and intercepts in the shapes that the core takes. None stands for zeros."""
    count = models(targets)
    coef = np.zeros((count, columns)) if coef is None else as_floats(coef, names[0])
    intercept = np.zeros(count) if intercept is None else as_floats(intercept, names[1])
    if coef.shape != (count, columns) and not (count == 1 and coef.shape == (columns,)):
        raise ValueError(
            f"Provided {names[0]} does not match dataset: its shape is {coef.shape}, not {(count, columns)}."
        )
    if intercept.shape not in ((count,), ()):
        raise ValueError(
            f"Provided {names[1]} does not match dataset: its shape is {intercept.shape}, not {(count,)}."
        )
    return coef.reshape(count, columns), np.full(count, intercept)


def same_targets(first: Targets, second: Targets) -> bool:
    if isinstance(first, Classes | Labels) and isinstance(second, Classes | Labels):
        return first.kind == second.kind and first.classes.tolist() == second.classes.tolist()
    return first.kind == second.kind
