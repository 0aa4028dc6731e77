"""Linear regressors."""

from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags

from schuss._base import VALUE, BaseSGD
from schuss._docs import shared
from schuss._fitted import Fitted, learned
from schuss._streaming import BaseStreamingSGD
from schuss._targets import Targets, Values, as_target
from schuss._types import Array, Floats, Input, Seed


class BaseRegressor(RegressorMixin, BaseSGD):
    """What a regressor predicts, however it is trained."""

    _task = "regression"
    loss: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def _discover(self, y: Input) -> tuple[Targets, Any]:
        y = as_target(y)
        values = Values(1 if y.ndim == 1 else y.shape[1])
        return values, values.encode(y)

    def _targets_of_weights(self, coef: Floats) -> Targets:
        return Values(len(coef))

    @learned
    def intercept_(self, fitted: Fitted) -> Floats:
        """The intercept of each output."""
        return fitted.weights()[1]

    @shared
    def predict(self, X: Input) -> Array:
        """Predict the targets.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The scores; for a loss with a log link, the means.
        """
        return self._predict(X, VALUE)[1]


@shared
class SGDRegressor(BaseRegressor, BaseStreamingSGD):
    """A linear regressor: least squares, robust, quantile, or with a log link.

    It takes the place of `sklearn.linear_model.SGDRegressor`, and needs no scaler in front of it.

    Parameters
    ----------
    {values}
    {penalty}
    {alpha}
    {training}
    {patience}
    {running}
    {half_life}

    Attributes
    ----------
    intercept_ : ndarray of shape (n_outputs,)
        The intercept of each output.
    {attributes}
    {progressive}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from schuss import SGDRegressor
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> round(SGDRegressor(random_state=0).fit(X, y).score(X, y), 1)
    0.5
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float | None = None,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float | None = None,
        random_state: Seed = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        quantile: float = 0.5,
        power: float = 1.5,
        positive: bool = False,
        solver: str = "sgd",
        penalty_scale: Input = "auto",
        half_life: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @shared
    @with_callbacks  # type: ignore[untyped-decorator]
    def fit(
        self,
        X: Input,
        y: Input,
        coef_init: Input = None,
        intercept_init: Input = None,
        sample_weight: Input = None,
        *,
        X_val: Input = None,
        y_val: Input = None,
        sample_weight_val: Input = None,
    ) -> Self:
        """Train a new model.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        {weight}
        {start}

        {self}
        """
        return self._fit(X, y, sample_weight, (coef_init, intercept_init), (X_val, y_val, sample_weight_val))

    @shared
    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Take one step on each row of a batch.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        {weight}

        {self}
        """
        return self._partial_fit(X, y, sample_weight)
