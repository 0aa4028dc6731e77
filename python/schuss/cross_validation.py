"""Estimators that choose `alpha` by cross-validation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.callback import with_callbacks
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from schuss._base import SCORE, BaseSGD
from schuss._core import Learner, cross_validate, rescaled_alphas
from schuss._docs import shared
from schuss._fitted import Fitted, models
from schuss._inputs import as_floats, as_rows, as_weights, feature_names
from schuss._targets import Targets, as_target
from schuss._types import Array, Floats, Input, Seed
from schuss.classifier import BaseClassifier
from schuss.regressor import BaseRegressor


class BaseCV(BaseSGD):
    """The search, for either task."""

    _stored = ("alpha_", "best_score_", "cv_results_")
    verbose = 0
    alphas: Input
    cv: Any
    scoring: Any

    @shared
    @with_callbacks  # type: ignore[untyped-decorator]
    def fit(self, X: Input, y: Input, sample_weight: Input = None, *, groups: Input = None) -> Self:
        """Score each of `alphas` on each fold, then train on all rows with the best.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, in training and in scoring.
        groups : array-like of shape (n_samples,), default=None
            For a splitter that keeps groups together.

        {self}
        """
        alphas = as_floats(rescaled_alphas() if self.alphas is None else self.alphas, "alphas")
        if alphas.ndim != 1 or not len(alphas):
            raise ValueError(f"alphas={self.alphas!r} is not valid: it must be a list of one or more numbers")
        rows, y = as_rows(X), as_target(y)
        scores = self._score_grid(alphas, X, rows, y, as_weights(sample_weight, rows.shape[0]), groups)

        means = scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError(
                f"scoring={self.scoring!r} gave NaN for every alpha: use larger or stratified folds."
            )
        best = int(np.nanargmax(means))
        chosen: dict[str, Any] = {"default_alpha" if self.alphas is None else "alpha": alphas[best]}
        self._fit(rows, y, sample_weight, **chosen)
        self._fitted = replace(self._model(), feature_names=feature_names(X))
        self.alpha_, self.best_score_ = float(alphas[best]), float(means[best])
        self.cv_results_ = {
            "params": [{"alpha": alpha} for alpha in alphas.tolist()],
            "param_alpha": alphas.copy(),
            **{f"split{fold}_test_score": column.copy() for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32),
        }
        return self

    def _score_grid(
        self, alphas: Floats, X: Input, rows: Any, y: Array, weights: Floats | None, groups: Input
    ) -> Floats:
        """Return the score of each alpha on each fold."""
        targets, encoded = self._discover(y)
        params, data = self._params(targets), (rows, encoded, weights)
        if y.ndim != 1:
            raise ValueError(
                f"y has shape {y.shape}, but cross-validation takes one column: use GridSearchCV."
            )
        numbers = np.arange(rows.shape[0], dtype=np.uint32)
        splitter = check_cv(self.cv, encoded, classifier=is_classifier(self))
        folds = [(numbers[train], numbers[test]) for train, test in splitter.split(rows, encoded, groups)]
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        # A named scorer only predicts, so passing the scores through saves copying the rows.
        identity = self._stand_in(self._identity(targets)) if isinstance(self.scoring, str) else None
        scores = np.empty((len(alphas), len(folds)))
        unfinished: list[tuple[str, bool]] = []

        def score(alpha: int, fold: int, core: Learner) -> None:
            test = folds[fold][1]
            unfinished.extend(core.warnings)
            if scorer is None:
                scores[alpha, fold] = core.score(data, test)
                return
            if identity is not None:
                model, held = identity, core.predict(rows, SCORE, False, rows=test)
                assert held is not None
                held = held.reshape(len(test), -1)
            else:
                model, held = (
                    self._stand_in(Fitted(core, targets, feature_names(X))),
                    _take_rows(X, rows, test),
                )
            extras = {} if weights is None else {"sample_weight": weights[test]}
            scores[alpha, fold] = scorer(model, held, y[test], **extras)

        given = None if self.alphas is None else alphas.tolist()
        cross_validate(params, targets.kind, data, given, [train for train, _ in folds], score)
        self._warn(
            (f"In {len(unfinished)} of the search's fits: {message}", kind)
            for message, kind in unfinished[:1]
        )
        return scores

    def _identity(self, targets: Targets) -> Fitted:
        weights = np.eye(models(targets)), np.zeros(models(targets))
        return Fitted(
            Learner.from_weights(
                self._params(targets, random_state=0, penalty_scale="auto"), targets.kind, weights, 0
            ),
            targets,
        )

    def _stand_in(self, fitted: Fitted) -> Self:
        model = type(self)(**self.get_params(deep=False))
        model._fitted = fitted
        return model


def _take_rows(X: Input, rows: Any, positions: Array) -> Any:
    """Return some rows of X: as a frame, if it is one."""
    indexer = X.iloc if hasattr(X, "iloc") else X if hasattr(X, "columns") else rows
    return indexer[positions]


@shared
class SGDClassifierCV(BaseClassifier, BaseCV):
    """`SGDClassifier` with `alpha` chosen by cross-validation.

    Parameters
    ----------
    {classes}
    {grid}
    {penalty}
    {training}
    {patience}

    Attributes
    ----------
    {chosen}
    classes_, intercept_ : ndarray
        As in `SGDClassifier`.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from schuss import SGDClassifierCV
    >>> model = SGDClassifierCV(alphas=[100, 0.01], random_state=0).fit(*load_iris(return_X_y=True))
    >>> model.alpha_
    0.01
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        alphas: Input = None,
        cv: Any = None,
        scoring: Any = None,
        penalty: str | None = "l2",
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        epsilon: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        n_iter_no_change: int = 5,
        class_weight: dict[Any, float] | str | None = None,
        average: bool | int = False,
        multi_class: str = "ovr",
        positive: bool = False,
        solver: str = "sgd",
        penalty_scale: Input = "auto",
    ) -> None:
        self._keep(locals())


@shared
class SGDRegressorCV(BaseRegressor, BaseCV):
    """`SGDRegressor` with `alpha` chosen by cross-validation.

    Parameters
    ----------
    {values}
    {grid}
    {penalty}
    {training}
    {patience}

    Attributes
    ----------
    {chosen}
    intercept_ : ndarray of shape (1,)
        The intercept.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from schuss import SGDRegressorCV
    >>> model = SGDRegressorCV(alphas=[1, 1e-5], random_state=0).fit(*load_diabetes(return_X_y=True))
    >>> model.alpha_
    1e-05
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        alphas: Input = None,
        cv: Any = None,
        scoring: Any = None,
        penalty: str | None = "l2",
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        epsilon: float | None = None,
        random_state: Seed = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        n_iter_no_change: int = 5,
        average: bool | int = False,
        quantile: float = 0.5,
        power: float = 1.5,
        positive: bool = False,
        solver: str = "sgd",
        penalty_scale: Input = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())
