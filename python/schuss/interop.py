"""Takes over scikit-learn's fitted models."""

from typing import Any

from sklearn import linear_model

from schuss._base import BaseSGD
from schuss.classifier import SGDClassifier
from schuss.one_class import SGDOneClassSVM
from schuss.regressor import SGDRegressor


def from_sklearn(fitted: Any) -> Any:
    """Take over a fitted scikit-learn SGD estimator, to predict or to go on training.

    Parameters
    ----------
    fitted : sklearn SGDClassifier, SGDRegressor or SGDOneClassSVM
        It is left as it is.

    Returns
    -------
    estimator
        The schuss estimator of the same name, with the same parameters, weights and step count.
    """
    kinds: list[type[BaseSGD]] = [SGDClassifier, SGDRegressor, SGDOneClassSVM]
    kind = next((kind for kind in kinds if isinstance(fitted, getattr(linear_model, kind.__name__))), None)
    if kind is None or getattr(fitted, "coef_", None) is None:
        raise ValueError(
            f"from_sklearn needs a fitted SGDClassifier, SGDRegressor or SGDOneClassSVM, but got {fitted!r}."
        )
    estimator = kind(**fitted.get_params(deep=False))
    for name in ("coef_", kind._intercept_name, "classes_", "t_", "feature_names_in_"):
        if hasattr(fitted, name):
            setattr(estimator, name, getattr(fitted, name))
    estimator._model()
    return estimator
