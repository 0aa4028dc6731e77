"""Converts a fitted model to scikit-learn's estimators."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import LabelBinarizer

from schuss._inputs import is_sparse
from schuss._targets import Classes, Labels, Novelty
from schuss._types import Floats

_POWERS = {"poisson": 1, "gamma": 2}


def to_sklearn(estimator: Any) -> Any:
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


def _namesake(kind: type, estimator: Any) -> Any:
    """Return scikit-learn's estimator with the parameters that it shares with ours."""
    params = {"alpha": getattr(estimator, "alpha_", None), **estimator.get_params(deep=False)}
    if isinstance(estimator.epsilon_, float):
        params["epsilon"] = estimator.epsilon_
    # scikit-learn can go on averaging only from private state.
    params["average"] = False
    if params["learning_rate"] in ("auto", "scale_free", "adagrad", "ftrl"):
        del params["learning_rate"]
    unset = {name for name in ("alpha", "epsilon", "eta0", "power_t") if params.get(name) is None}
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
