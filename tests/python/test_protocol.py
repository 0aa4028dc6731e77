"""The estimators as scikit-learn's tools see them."""

import inspect

import numpy as np
import pytest
import sklearn
from helpers import ESTIMATORS, assert_close, problem, problem_for, state
from schuss import SGDClassifier, SGDClassifierCV, SGDRegressor, SGDRegressorCV
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks


def expected_failures(estimator):
    reason = "a weight of 2 is one step, and a repeated row is two"
    return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        *(kind() for kind in ESTIMATORS),
        SGDClassifier("log_loss"),
        SGDClassifierCV(cv=2),
        SGDRegressorCV(cv=2),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_signatures_extend_those_of_scikit_learn(kind):
    theirs = getattr(linear_model, kind.__name__)
    for method in ("__init__", "fit", "partial_fit"):
        old, new = (list(inspect.signature(getattr(k, method)).parameters.values()) for k in (theirs, kind))
        assert [(p.name, p.kind) for p in new[: len(old)]] == [(p.name, p.kind) for p in old]
        assert {p.name for p, q in zip(old, new, strict=False) if p.default != q.default} <= {
            "learning_rate",
            "alpha",
            "epsilon",
            "eta0",
            "power_t",
        }
        assert all(p.kind is p.KEYWORD_ONLY for p in new[len(old) :])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(("kind", "classes"), [(SGDClassifier, 2), *((kind, 3) for kind in ESTIMATORS)])
def test_attributes_have_the_shapes_and_types_of_scikit_learn(kind, classes, dtype):
    X, y = problem(classes=classes)
    X = np.abs(X).astype(dtype)
    ours, theirs = kind().fit(X, y), getattr(linear_model, kind.__name__)().fit(X, y)
    pairs = [
        (getattr(ours, name), value)
        for name, value in vars(theirs).items()
        if name.endswith("_") and name[0] != "_"
    ]
    pairs += [
        (getattr(ours, name)(X), getattr(theirs, name)(X))
        for name in ("predict", "decision_function", "score_samples")
        if hasattr(theirs, name)
    ]
    for found, expected in pairs:
        assert (type(found), np.shape(found), np.asarray(found).dtype) == (
            type(expected),
            np.shape(expected),
            np.asarray(expected).dtype,
        )


def test_meta_estimators():
    X, y = problem(600, classes=3, noise=0.1)
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), SGDClassifier(random_state=0)),
        {"sgdclassifier__alpha": [100, 1e-3]},
    )
    assert search.fit(X, y).best_params_ == {"sgdclassifier__alpha": 1e-3}
    assert (
        CalibratedClassifierCV(SGDClassifier()).fit(X, y).predict_proba(X).argmax(axis=1) == y
    ).mean() > 0.85
    assert RFE(SGDRegressor(), n_features_to_select=1).fit(X, X[:, 4]).get_support(indices=True).tolist() == [
        4
    ]
    assert not hasattr(clone(SGDClassifier().fit(X, y)), "coef_")


def test_metadata_routing():
    X, y = problem()
    weights = np.random.default_rng(0).random(len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(SGDClassifier(random_state=0).set_fit_request(sample_weight=True)).fit(
            X, y, sample_weight=weights
        )
    assert_close(state(routed[0]), state(SGDClassifier(random_state=0).fit(X, y, sample_weight=weights)), 0)


def test_a_subclass_can_fix_parameters():
    class Logistic(SGDClassifier):
        def __init__(self, alpha=0.1):
            super().__init__("log_loss", alpha=alpha)

    assert clone(Logistic(0.2)).partial_fit(*problem()).predict_proba(problem()[0]).shape == (200, 2)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_notebooks_show_the_fitted_attributes(kind):
    assert "Not fitted" in kind()._repr_html_()
    html = kind().fit(*problem_for(kind))._repr_html_()
    assert "Not fitted" not in html
    assert "coef_" in html


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "log"}, "loss='log'.*one of 'hinge', 'log_loss'"),
        ({"penalty": "L2"}, "penalty='L2'"),
        ({"alpha": -1}, "alpha=-1"),
        ({"alpha": "big"}, "alpha='big'"),
        ({"alpha": np.nan}, "alpha=NaN"),
        ({"l1_ratio": 2}, "l1_ratio=2"),
        ({"l1_ratio": None, "penalty": "elasticnet"}, "l1_ratio=None"),
        ({"epsilon": -1}, "epsilon=-1"),
        ({"max_iter": 0}, "max_iter=0"),
        ({"max_iter": 2.5}, "max_iter=2.5"),
        ({"tol": -1}, "tol=-1"),
        ({"eta0": 0}, "eta0=0"),
        ({"average": -1}, "average=-1"),
        ({"shuffle": "no"}, "shuffle='no'"),
        ({"verbose": "yes"}, "verbose='yes'"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"random_state": "x"}, "random_state='x'"),
        ({"validation_fraction": 1}, "validation_fraction=1"),
        ({"class_weight": "even"}, "class_weight='even'"),
        ({"class_weight": {0: -1}}, "class_weight=-1"),
        ({"class_weight": {"a": 2}}, "not in class_weight"),
        ({"learning_rate": "optimal", "alpha": 0}, "alpha=0.*optimal"),
        ({"learning_rate": "pa1", "loss": "log_loss"}, "pa1.*log_loss"),
        ({"learning_rate": "ftrl", "average": True}, "ftrl.*average"),
        ({"multi_class": "multinomial"}, "multinomial.*hinge"),
        ({"solver": "sag"}, "sag.*hinge"),
        ({"solver": "sag", "loss": "log_loss", "penalty": "l1"}, "saga"),
        ({"solver": "saga", "loss": "log_loss", "eta0": 0.1}, "saga.*eta0"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        SGDClassifier(**params).fit(*problem())
