"""The linear one-class support vector machine."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.callback import with_callbacks

from schuss._base import SCORE, VALUE
from schuss._docs import shared
from schuss._fitted import Fitted, frozen, learned
from schuss._inputs import as_floats
from schuss._streaming import BaseStreamingSGD
from schuss._targets import Novelty, Targets
from schuss._types import Array, Floats, Input, Seed


@shared
class SGDOneClassSVM(OutlierMixin, BaseStreamingSGD):
    """A plane that separates all but a share `nu` of the rows from the origin.

    It takes the place of `sklearn.linear_model.SGDOneClassSVM`. Don't centre X for it; after a
    kernel approximation such as `Nystroem`, it does the work of `OneClassSVM`.

    Parameters
    ----------
    nu : float, default=0.5
        The share of the training weight that is flagged, above 0 and at most 1.
    {training}
    {running}
    {half_life}

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        Rows whose `score_samples` is below this are outliers.
    {attributes}
    {progressive}

    Examples
    --------
    >>> from schuss import SGDOneClassSVM
    >>> X = [[1, 1], [5, 6], [6, 5], [6, 6]]
    >>> SGDOneClassSVM(nu=0.25, random_state=0).fit_predict(X).tolist()
    [-1, 1, 1, 1]
    """

    _task = "one_class"
    _intercept_name = "offset_"

    def __init__(
        self,
        nu: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        random_state: Seed = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        warm_start: bool = False,
        average: bool | int = False,
        *,
        half_life: float | None = None,
    ) -> None:
        self._keep(locals())

    def _discover(self, y: Input) -> tuple[Targets, Any]:
        return Novelty(), None

    def _targets_of_weights(self, coef: Floats) -> Targets:
        return Novelty()

    @learned
    def offset_(self, fitted: Fitted) -> Floats:
        """Rows whose `score_samples` is below this are outliers."""
        return frozen(0.0 - fitted.weights()[1])

    @shared
    @with_callbacks  # type: ignore[untyped-decorator]
    def fit(
        self,
        X: Input,
        y: Input = None,
        coef_init: Input = None,
        offset_init: Input = None,
        sample_weight: Input = None,
    ) -> Self:
        """Train a new model.

        Parameters
        ----------
        {X}
        y : ignored
            Accepted for the sake of pipelines.
        coef_init, offset_init : array-like, default=None
            The weights and the offset to start from.
        {weight}

        {self}
        """
        intercept = None if offset_init is None else -as_floats(offset_init, "offset_init")
        return self._fit(X, None, sample_weight, (coef_init, intercept))

    @shared
    def partial_fit(self, X: Input, y: Input = None, sample_weight: Input = None) -> Self:
        """Take one step on each row of a batch.

        Parameters
        ----------
        {X}
        y : ignored
            Accepted for the sake of pipelines.
        {weight}

        {self}
        """
        return self._partial_fit(X, None, sample_weight)

    @shared
    def predict(self, X: Input) -> Array:
        """Tell inliers from outliers.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            +1 for an inlier, and -1 for an outlier.
        """
        return self._predict(X, VALUE)[1].astype(np.int32)

    @shared
    def decision_function(self, X: Input) -> Array:
        """Compute `score_samples` less `offset_`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            Negative for an outlier.
        """
        return self._predict(X, SCORE)[1]

    @shared
    def score_samples(self, X: Input) -> Array:
        """Compute `X @ coef_`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower is more unusual.
        """
        fitted, scores = self._predict(X, SCORE)
        scores -= fitted.weights()[1]
        return scores
