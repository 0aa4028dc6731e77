"""The estimators that choose alpha, against a grid search."""

import numpy as np
import pandas as pd
import pytest
import schuss
from helpers import LAYOUTS, assert_close, problem, state
from schuss import SGDClassifier, SGDClassifierCV, SGDRegressor, SGDRegressorCV
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, TimeSeriesSplit

ALPHAS = [30.0, 1.0, 0.03, 1e-3]
SMOOTH = {"loss": "log_loss", "scoring": "neg_log_loss"}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (0, {}),
        (0, {"cv": TimeSeriesSplit(3), "scoring": "neg_mean_absolute_error", "penalty": "elasticnet"}),
        (0, {"cv": ShuffleSplit(70, random_state=0), "solver": "saga"}),
        (0, {"cv": ShuffleSplit(1, random_state=0), "learning_rate": "adaptive"}),
        (2, {"scoring": "roc_auc", "loss": "squared_hinge"}),
        (4, SMOOTH),
        (3, {**SMOOTH, "multi_class": "multinomial", "cv": 3}),
        (3, {"loss": "log_loss", "scoring": lambda model, X, y: model.predict_proba(X).max(axis=1).mean()}),
    ],
)
def test_scores_are_those_of_a_grid_search(layout, classes, options):
    X, y = problem(400, 70, classes)
    X, params = LAYOUTS[layout](X), {"random_state": 0, "tol": 1e-5} | options
    search = {key: params.pop(key) for key in ("cv", "scoring") if key in params}
    kind, searcher = (SGDClassifier, SGDClassifierCV) if classes else (SGDRegressor, SGDRegressorCV)
    ours = searcher(alphas=ALPHAS, **search, **params).fit(X, y)
    grid = GridSearchCV(kind(**params), {"alpha": ALPHAS}, **search).fit(X, y)
    for key in ("mean_test_score", "split0_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], grid.cv_results_[key], rtol=0.01, atol=0.01)
    assert ours.cv_results_["rank_test_score"][ALPHAS.index(ours.alpha_)] == 1
    assert_close(state(ours), state(kind(alpha=ours.alpha_, **params).fit(X, y)), 0)


def test_weights_groups_names_threads_and_the_model_file(tmp_path):
    X, y = problem(6000, 30, classes=3)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(list("abc"))[y]
    extras = {"sample_weight": np.arange(6000) % 4, "groups": np.arange(6000) % 7}
    one, two = (
        SGDClassifierCV(cv=GroupKFold(3), n_jobs=n_jobs, random_state=0).fit(frame, labels, **extras)
        for n_jobs in (1, 2)
    )
    np.testing.assert_equal(one.cv_results_, two.cv_results_)
    assert one.best_score_ == pytest.approx(one.score(frame, labels), abs=0.02)
    one.save(tmp_path / "model")
    loaded = schuss.load(tmp_path / "model")
    assert (type(loaded), loaded.alpha_, loaded.feature_names_in_[0]) == (SGDClassifierCV, one.alpha_, "x0")
    np.testing.assert_equal(loaded.cv_results_, one.cv_results_)
    assert not hasattr(loaded, "partial_fit")


@pytest.mark.parametrize(
    ("alphas", "columns", "message"), [([], 1, "alphas"), ([1, -1], 1, "alpha=-1"), ([1], 2, "GridSearchCV")]
)
def test_bad_requests_are_refused(alphas, columns, message):
    X = problem()[0]
    with pytest.raises(ValueError, match=message):
        SGDRegressorCV(alphas=alphas).fit(X, X[:, :columns].squeeze())
