"""The losses and penalties themselves, as training computes them."""

import numpy as np

from schuss._core import loss_values, penalty_values
from schuss._inputs import as_floats
from schuss._types import Floats, Input


def loss(
    name: str, y: Input, scores: Input, *, epsilon: float = 0.1, quantile: float = 0.5, power: float = 1.5
) -> Floats:
    """Compute a loss for each pair of target and score.

    Parameters
    ----------
    name : str
        A value of the estimators' `loss`.
    y, scores : array-like
        Broadcast against each other. A classifier's targets are -1 and +1.
    epsilon, quantile, power : float
        As in the estimators.

    Returns
    -------
    ndarray
        The losses.

    Examples
    --------
    >>> loss("hinge", 1, [-1, 0.5, 2]).tolist()
    [2.0, 0.5, 0.0]
    """
    y, scores = np.broadcast_arrays(as_floats(y, "y"), as_floats(scores, "scores"))
    params = {"loss": name, "epsilon": epsilon, "quantile": quantile, "power": power}
    return loss_values(params, y.ravel(), scores.ravel()).reshape(y.shape)


def penalty(name: str | None, weights: Input, *, l1_ratio: float = 0.15) -> Floats:
    """Compute a penalty for each weight, before the factor `alpha`.

    Parameters
    ----------
    name : str or None
        A value of the estimators' `penalty`.
    weights : array-like
        Of any shape.
    l1_ratio : float
        As in the estimators.

    Returns
    -------
    ndarray
        The penalties.

    Examples
    --------
    >>> penalty("l2", [-2, 3]).tolist()
    [2.0, 4.5]
    """
    weights = as_floats(weights, "weights")
    return penalty_values({"penalty": name, "l1_ratio": l1_ratio}, weights.ravel()).reshape(weights.shape)
