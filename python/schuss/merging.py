"""Averages models that were trained apart."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from schuss._base import BaseSGD
from schuss._core import Learner
from schuss._fitted import same_targets
from schuss._inputs import as_floats
from schuss._types import Input

Estimator = TypeVar("Estimator", bound=BaseSGD)


def merge(estimators: Iterable[Estimator], weights: Input = None) -> Estimator:
    """Average fitted estimators, as a round of federated averaging does.

    Parameters
    ----------
    estimators : iterable of estimators
        Models of the same kind, loss, columns and classes. They are left as they are.
    weights : array-like, default=None
        The share of each. None goes by the number of rows that each has trained on.

    Returns
    -------
    estimator
        A copy of the first, with the averaged weights and the largest `t_`.
    """
    estimators = list(estimators)
    if not estimators:
        raise ValueError("There are no estimators to merge.")
    models = [estimator._model() for estimator in estimators]
    first = models[0]
    for model in models:
        if not same_targets(model.targets, first.targets):
            raise ValueError(
                "The estimators differ in their task or classes: pass the same `classes` to each partial_fit."
            )
        if model.core.columns != first.core.columns or not np.array_equal(
            np.asarray(model.feature_names), np.asarray(first.feature_names)
        ):
            raise ValueError("The estimators differ in their columns or feature names.")
    shares = None if weights is None else as_floats(weights, "weights").ravel().tolist()
    merged = copy.copy(estimators[0])
    merged._fitted = replace(first, core=Learner.merge([model.core for model in models], shares))
    return merged
