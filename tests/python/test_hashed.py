"""Millions of columns, few of them used: the model is that of the used ones alone, and so is its cost."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import schuss
import scipy.sparse as sp
from helpers import ESTIMATORS, SCHEDULES, assert_close, feed, state
from schuss import SGDClassifier, SGDClassifierCV, SGDRegressor
from sklearn.base import clone

WIDTH, USED = 2**21, 3000
COLUMNS = np.sort(np.random.default_rng(0).choice(WIDTH, USED, replace=False))


def spread(narrow):
    return sp.csr_matrix((narrow.data, COLUMNS[narrow.indices], narrow.indptr), (narrow.shape[0], WIDTH))


def problem(kind=SGDClassifier, rows=1200, classes=3):
    """Return narrow rows whose columns keep coming, the same rows among all the columns, and targets."""
    rng = np.random.default_rng(1)
    columns = rng.permutation(USED)[(USED * rng.random(10 * rows) ** 3).astype(int)]
    X = sp.csr_matrix((0.5 + rng.random(10 * rows), columns, np.arange(0, 10 * rows + 1, 10)), (rows, USED))
    X.sum_duplicates()
    scores = X @ rng.normal(size=(USED, classes))
    return X, spread(X), scores.argmax(axis=1) if kind is SGDClassifier else scores[:, 0]


def assert_same_model(wide, narrow, tolerance=1e-9):
    assert wide.n_features_in_ == WIDTH
    assert np.count_nonzero(wide.coef_) == np.count_nonzero(wide.coef_[..., COLUMNS])
    assert_close(wide.coef_[..., COLUMNS], narrow.coef_, tolerance)
    assert_close(state(wide)[wide.coef_.size :], state(narrow)[narrow.coef_.size :], tolerance)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("schedule", SCHEDULES[1:])
def test_named_schedules_give_the_narrow_model(schedule, method):
    narrow, wide, y = problem()
    model = SGDClassifier(learning_rate=schedule, eta0=0.1, max_iter=3, tol=None, random_state=0)
    train = (lambda X: clone(model).fit(X, y)) if method == "fit" else lambda X: feed(clone(model), X, y, 100)
    assert_same_model(train(wide), train(narrow))


@pytest.mark.parametrize(("kind", "loss"), [(SGDClassifier, "log_loss"), (SGDRegressor, "squared_error")])
def test_a_default_fit_gives_the_narrow_model(kind, loss):
    """The losses are smooth: at a kink the order of the columns alone changes which epoch ends where."""
    narrow, wide, y = problem(kind)
    models = [kind(loss, random_state=0).fit(X, y) for X in (wide, narrow)]
    assert_same_model(*models, 1e-6)
    used = narrow.getnnz(axis=0) > 0
    assert_close(models[0].penalty_scale_[COLUMNS[used]], models[1].penalty_scale_[used])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_default_stream_gives_the_narrow_model_however_it_is_cut_or_stored(kind):
    narrow, wide, y = problem(kind)
    model = kind(shuffle=False)
    whole = feed(clone(model), wide, y, len(y))
    assert_same_model(whole, feed(clone(model), narrow, y, len(y)), 1e-6)
    resumed = pickle.loads(pickle.dumps(feed(model, wide[:300], y[:300], 7)))
    assert np.array_equal(state(feed(resumed, wide[300:], y[300:], 50)), state(whole))


def test_prediction_ignores_new_columns_and_takes_dense_rows():
    _, wide, y = problem()
    model = SGDClassifier(random_state=0).fit(wide[:200], y[:200])
    expected = wide @ model.coef_.T + model.intercept_
    assert_close(model.decision_function(wide), expected)
    assert_close(model.decision_function(wide[-2:].toarray()), expected[-2:])
    many = sp.vstack([wide] * 200, "csr")
    binary = SGDClassifier(random_state=0).fit(wide[:200], y[:200] > 0)
    assert_close(binary.decision_function(many), many @ binary.coef_[0] + binary.intercept_)
    assert model.score(wide, y) == np.mean(expected.argmax(axis=1) == y)
    with pytest.raises(ValueError, match=f"{WIDTH} features"):
        model.predict(wide[:, :1024])


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("rows", [5, 1000], ids=["with room", "widening"])
def test_a_refused_batch_leaves_no_column_behind(first, rows):
    _, wide, y = problem(SGDRegressor)
    model = getattr(SGDRegressor(), first)(wide[:50], y[:50])
    before, batch = pickle.dumps(model), wide[50 : 50 + rows]
    batch.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(batch, y[50 : 50 + rows])
    assert pickle.dumps(model) == before


def go_on(model, X, y):
    return model.fit(X[:100], y[:100]).partial_fit(X, y)


def start_warm(model, X, y):
    return model.set_params(warm_start=True).fit(X[:600], y[:600]).fit(X[600:], y[600:])


def meet_a_class(model, X, y):
    return model.partial_fit(X[y < 2], y[y < 2]).partial_fit(X, y)


def take_weights(model, X, y):
    model.partial_fit(X[:30], y[:30]).coef_ = X[600:900].T.dot(np.eye(3)[y[600:900]]).T
    return model.partial_fit(X[:600], y[:600])


def take_dense_rows(model, X, y):
    return model.partial_fit(X[:100], y[:100]).partial_fit(X[-3:].toarray(), y[-3:])


def change_the_schedule(model, X, y):
    return model.partial_fit(X[:100], y[:100]).set_params(learning_rate="adagrad").partial_fit(X, y)


def take_a_scale_for_each_column(model, X, y):
    model.fit(X[:100], y[:100]).set_params(learning_rate="auto", eta0=None)
    scales = np.ones(X.shape[1])
    return model.set_params(penalty_scale=scales).partial_fit(X[:1], y[:1])


def merge(model, X, y):
    return schuss.merge([clone(model).fit(X[part::2], y[part::2]) for part in (0, 1)])


def validate(model, X, y):
    return model.set_params(early_stopping=True).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])


@pytest.mark.parametrize(
    "use",
    [
        go_on,
        start_warm,
        meet_a_class,
        take_weights,
        take_dense_rows,
        change_the_schedule,
        take_a_scale_for_each_column,
        merge,
        validate,
    ],
)
def test_whatever_is_done_with_it_gives_the_narrow_model(use):
    narrow, wide, y = problem()
    model = SGDClassifier("log_loss", learning_rate="invscaling", eta0=0.1, max_iter=4, random_state=0)
    found = use(clone(model), wide, y)
    assert_same_model(pickle.loads(pickle.dumps(found)), use(model, narrow, y))


def test_a_search_and_a_large_source_give_the_narrow_model():
    narrow, wide, y = problem(classes=2)
    assert_same_model(*(SGDClassifierCV(random_state=0).fit(X, y) for X in (wide, narrow)), 1e-6)
    narrow, wide, y = problem(rows=150_000, classes=2)
    model = SGDClassifier(learning_rate="optimal", max_iter=2, random_state=0)
    assert_same_model(*(clone(model).fit_stream([(X, y)]) for X in (wide, narrow)))


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_memory_follows_the_columns_in_use():
    """One plane of all the columns would take 64 GB."""
    script = """
import pickle, resource
import numpy as np, scipy.sparse as sp
from schuss import SGDClassifier

resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
y = np.arange(600) % 3
X = sp.csr_matrix((np.ones(600), y << 28, np.arange(601)), (600, 1 << 30))
for model in SGDClassifier().fit(X, y), SGDClassifier().partial_fit(X, y):
    assert pickle.loads(pickle.dumps(model)).partial_fit(X, y).score(X, y) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
