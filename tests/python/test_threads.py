"""Passes that are taken in parts: any `n_jobs` gives the same bits, and the same errors."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import assert_close, problem, state
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from sklearn.base import clone
from sklearn.linear_model import Ridge

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def words(rows, classes):
    rng = np.random.default_rng(0)
    columns = (5000 ** rng.random(rows * 30)).astype(np.int32)
    X = sp.csr_array((rng.random(rows * 30) / 3, columns, np.arange(0, rows * 30 + 1, 30)), (rows, 5000))
    return X, (X @ rng.normal(size=(5000, classes))).argmax(axis=1)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SGDRegressor(), lambda: problem(100_000, 10, 0)),
        (SGDRegressor("quantile"), lambda: problem(60_000, 10, 0)),
        (SGDClassifier("log_loss"), lambda: problem(40_000, 30)),
        (SGDClassifier("log_loss", multi_class="multinomial"), lambda: problem(30_000, 10, 3)),
        (SGDClassifier(), lambda: problem(20_000, 200, 3)),
        (SGDClassifier(), lambda: words(20_000, 2)),
        (SGDClassifier(), lambda: words(8000, 20)),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_default_fit_and_its_predictions_have_the_same_bits(model, data, weighted):
    X, y = data()
    weights = np.arange(len(y)) % 3 if weighted else None
    one, *others = (
        clone(model).set_params(n_jobs=n_jobs, random_state=0).fit(X, y, sample_weight=weights)
        for n_jobs in (1, 2, 5)
    )
    for other in others:
        np.testing.assert_array_equal(np.r_[state(other), other.gap_], np.r_[state(one), one.gap_])
        np.testing.assert_array_equal(other.predict(X), one.predict(X))


def test_sums_in_portions_give_the_exact_ridge():
    X, y = problem(200_001, 13, 0)
    model, exact = SGDRegressor(alpha=0.1, n_jobs=2).fit(X + 5, y), Ridge(0.1 * len(y)).fit(X + 5, y)
    assert_close(state(model), np.r_[exact.coef_, exact.intercept_])


def test_a_one_class_offset_found_in_portions_is_the_quantile():
    X = 3 + problem(200_000, 10)[0]
    assert (SGDOneClassSVM(0.05).fit(X).predict(X) < 0).sum() == pytest.approx(10_000, abs=1)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("form", [sp.csr_array, lambda X: X[:, :50].toarray()])
def test_a_large_prediction_is_the_product(form, n_jobs):
    X, y = words(30_001, 3)
    X = form(X)
    model = SGDClassifier().fit(X[:500], y[:500]).set_params(n_jobs=n_jobs)
    assert_close(model.decision_function(X), X @ model.coef_.T + model.intercept_)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("method", ["fit", "predict"])
def test_the_first_bad_row_is_named_by_its_number_in_the_whole(method, n_jobs):
    X, y = problem(200_000, 10)
    model = SGDClassifier(n_jobs=n_jobs).fit(X[:100], y[:100])
    X[[123_457, 190_001], 4] = np.nan
    with pytest.raises(ValueError, match="row 123457"):
        getattr(model, method)(*(X, y)[: 1 + (method == "fit")])


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [("indptr", -1, "at row 19999"), ("indptr", 10**9, "at row 19999"), ("indices", 5000, "index 5000")],
)
def test_a_large_malformed_matrix_is_refused(array, value, message):
    X, y = words(30_000, 2)
    model = SGDClassifier(n_jobs=2).fit(X[:500], y[:500])
    getattr(X, array)[20_000] = value
    with pytest.raises(ValueError, match=message):
        model.predict(X)
