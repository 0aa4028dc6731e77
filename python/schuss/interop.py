"""Moves fitted models between schuss and scikit-learn."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import LabelBinarizer

from schuss._base import BaseSGD
from schuss._inputs import is_sparse
from schuss._targets import Classes, Labels, Novelty
from schuss._types import Floats
from schuss.classifier import SGDClassifier
from schuss.one_class import SGDOneClassSVM
from schuss.regressor import SGDRegressor

_POWERS = {"poisson": 1, "gamma": 2}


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


def to_sklearn(estimator: BaseSGD) -> Any:
    """Do the work of `estimator.to_sklearn()`."""
    fitted = estimator._model()
    coef, intercept = fitted.weights()
    coef, intercept = np.atleast_2d(coef.toarray() if is_sparse(coef) else coef.copy()), intercept.copy()
    singles = [(coef[[row]], intercept[[row]]) for row in range(len(coef))]
    if isinstance(fitted.targets, Classes):
        converted = _classifier(estimator, coef, intercept, fitted.targets.classes.copy())
    elif isinstance(fitted.targets, Labels):
        parts = [_classifier(estimator, *weights, np.arange(2)) for weights in singles]
        binarizer = LabelBinarizer().fit(np.eye(len(parts), dtype=int))
        converted = _holding(
            OneVsRestClassifier(parts[0]),
            estimators_=parts,
            label_binarizer_=binarizer,
            classes_=binarizer.classes_,
        )
    elif isinstance(fitted.targets, Novelty):
        converted = _holding(
            _namesake(linear_model.SGDOneClassSVM, estimator), coef_=coef[0], offset_=-intercept
        )
    else:
        parts = [_regressor(estimator, *weights) for weights in singles]
        converted = (
            parts[0] if len(parts) == 1 else _holding(MultiOutputRegressor(parts[0]), estimators_=parts)
        )
    for model in [converted, *getattr(converted, "estimators_", ())]:
        _holding(
            model, n_features_in_=fitted.core.columns, n_iter_=fitted.core.epochs, t_=fitted.core.steps + 1.0
        )
        if fitted.feature_names is not None:
            model.feature_names_in_ = fitted.feature_names.copy()
    return converted


def _holding(model: Any, **attributes: Any) -> Any:
    vars(model).update(attributes)
    return model


def _namesake(kind: type, estimator: BaseSGD) -> Any:
    """Return scikit-learn's estimator with the parameters that it shares with ours."""
    params = {"alpha": getattr(estimator, "alpha_", None), **estimator.get_params(deep=False)}
    # scikit-learn can go on averaging only from private state.
    params["average"] = False
    if params["learning_rate"] in ("auto", "scale_free", "adagrad", "ftrl"):
        del params["learning_rate"]
    unset = {name for name in ("eta0", "power_t") if params[name] is None}
    return kind(**{name: params[name] for name in kind().get_params().keys() & params.keys() - unset})


def _classifier(estimator: Any, coef: Floats, intercept: Floats, classes: Any) -> Any:
    softmax = estimator.multi_class == "multinomial"
    model = linear_model.LogisticRegression() if softmax else _namesake(linear_model.SGDClassifier, estimator)
    return _holding(model, coef_=coef, intercept_=intercept, classes_=classes)


def _regressor(estimator: Any, coef: Floats, intercept: Floats) -> Any:
    if estimator.loss == "quantile":
        model = linear_model.QuantileRegressor(quantile=estimator.quantile)
    elif estimator.loss in ("poisson", "gamma", "tweedie"):
        # Its link exists only after a fit, so it is fitted to one made-up row.
        model = linear_model.TweedieRegressor(
            power=_POWERS.get(estimator.loss, estimator.power), link="log"
        ).fit([[0]], [1])
    else:
        return _holding(_namesake(linear_model.SGDRegressor, estimator), coef_=coef[0], intercept_=intercept)
    return _holding(model, coef_=coef[0], intercept_=intercept[0])
