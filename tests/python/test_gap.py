"""`gap_` against independent solvers, and the inputs on which a guess at convergence goes wrong."""

import warnings

import dask.array as da
import numpy as np
import pytest
import schuss.dask
import scipy.sparse as sp
from distributed import Client
from helpers import CLASS_LOSSES, VALUE_LOSSES, objective, optimum, problem, signed, split_optimum
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from scipy.special import expit
from sklearn import linear_model, metrics
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
KINKS = ["hinge", "epsilon_insensitive"]


def hostile(rng, classify):
    """Return rows with a random mixture of the things that raw tables have."""
    rows, columns = rng.choice([60, 400, 1500]), rng.choice([2, 7, 25])
    Z = rng.standard_t(rng.choice([2, 50]), (rows, columns))
    Z = Z * rng.choice([1, 0.02]) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
    signal = Z @ rng.normal(size=columns)
    y = (signal - np.median(signal)) / signal.std() + rng.choice([0.05, 1]) * rng.normal(size=rows)
    X = Z * 10.0 ** (rng.choice([0, 4]) * rng.uniform(-1, 1, columns))
    X += rng.choice([0, 1e4]) * X.std(axis=0) * rng.integers(2, size=columns)
    X[rng.random(rows) < rng.choice([0, 0.02]), 0] = 999_999
    X *= rng.random(X.shape) < rng.choice([1, 1, 0.3])
    return X, (y > np.quantile(y, rng.choice([0.5, 0.95]))) * 1 if classify else y * rng.choice([1, 100])


@pytest.mark.parametrize("seed", range(160))
def test_the_gap_bounds_the_distance_to_an_independent_optimum(seed):
    rng = np.random.default_rng(seed)
    loss = str(rng.choice([*CLASS_LOSSES[:-1], *VALUE_LOSSES]))
    X, y = hostile(rng, loss in CLASS_LOSSES)
    model = (SGDClassifier if loss in CLASS_LOSSES else SGDRegressor)(
        loss,
        penalty=str(rng.choice(["l2", "l1", "elasticnet"])),
        alpha=rng.choice([1e-5, 1e-2]),
        fit_intercept=rng.random() < 0.8,
        learning_rate=str(rng.choice(["auto", "auto", "scale_free"])),
        random_state=0,
    )
    # Stochastic steps alone may run out of epochs, and must then say how far they are.
    with warnings.catch_warnings(record=True, action="always") as warned:
        model.fit(sp.csr_array(X) if rng.random() < 0.4 else X, y)
    best = (optimum if model.penalty == "l2" else split_optimum)(model, X, y)
    constants = np.quantile(signed(model, y), np.linspace(0, 1, 21)) * model.fit_intercept
    without = min(objective(model, X, y, at=(np.zeros(X.shape[1]), b)) for b in constants)
    scale = max(best, without / (10 if loss in CLASS_LOSSES else 100))
    assert objective(model, X, y) - best <= (model.gap_[0] + 1e-9) * scale
    assert objective(model, X, y) <= without * (1 + 1e-9 if warned else 1.005)
    assert bool(warned) == (model.gap_[0] > (5e-3 if loss in KINKS else 1e-3))
    assert len(warned) <= (model.learning_rate == "scale_free")


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, dashboard_address=None) as running:
        yield running


@pytest.fixture(params=["dense", "csr", "fit_stream", "dask"])
def fit(request):
    """Each way in which rows reach the driver."""

    def from_batches(model, X, y):
        return model.fit_stream((X[rows], y[rows]) for rows in np.array_split(np.argsort(y), 7))

    def on_shards(model, X, y):
        request.getfixturevalue("client")
        order = np.argsort(y, kind="stable")
        return schuss.dask.fit(model, da.from_array(X[order], chunks=(len(y) // 3 + 1, -1)), y[order])

    return {
        "dense": lambda model, X, y: model.fit(X, y),
        "csr": lambda model, X, y: model.fit(sp.csr_array(X), y),
        "fit_stream": from_batches,
        "dask": on_shards,
    }[request.param]


def test_rare_large_amounts_under_a_log_link(fit):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8000, 4))
    y = (rng.random(8000) < 0.01 * np.exp(X[:, 0])) * rng.gamma(1, 3e4, 8000)
    exact = linear_model.TweedieRegressor(power=1.6, alpha=1e-4, solver="newton-cholesky", tol=1e-9)
    expected = exact.fit(X, y / y.mean()).predict(X) * y.mean()
    assert fit(SGDRegressor("tweedie", power=1.6), X, y).predict(X) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("loss", ["huber", "quantile", "epsilon_insensitive"])
def test_wild_targets_do_not_loosen_the_check(fit, loss):
    X, y = problem(3000, 5, classes=0)
    coded = np.where(np.arange(3000) % 40 == 0, 1e9, y)
    assert fit(SGDRegressor(loss), X, coded).score(X, y) > linear_model.Ridge().fit(X, y).score(X, y) - 0.01


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "modified_huber"])
def test_a_code_for_unknown_does_not_silence_its_column(fit, loss):
    X = problem(4000, 4)[0]
    y = (X[:, 0] > X[:, 1]) * 1
    X[np.flatnonzero(y)[::64], 0] = 1e12
    assert fit(SGDClassifier(loss), X, y).score(X, y) > 0.99


@pytest.mark.parametrize("penalty", ["l1", "elasticnet", "l2"])
def test_a_signal_in_the_difference_of_two_columns(fit, penalty):
    rng = np.random.default_rng(2)
    start, wait = 1.6e9 + rng.uniform(0, 1e8, 2000), rng.exponential(500, 2000)
    X, y = np.c_[start, rng.normal(size=(2000, 3)), start + wait], wait + 50 * rng.normal(size=2000)
    assert fit(SGDRegressor(penalty=penalty), X, y).coef_[[0, 4]] == pytest.approx([-1, 1], abs=0.01)


def test_many_columns_behind_one_common_factor(fit):
    Z, y = problem(3000, 300, classes=0, noise=0.2)
    X = Z + 200 * np.random.default_rng(3).normal(size=(3000, 1))
    exact = linear_model.Ridge(0.3).fit(X, y)
    model = fit(SGDRegressor(alpha=1e-4, random_state=0), X, y)
    assert objective(model, X, y) <= 1.001 * objective(model, X, y, at=(exact.coef_, exact.intercept_))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.6])
def test_collinear_raw_columns_get_the_zeros_of_the_lasso(fit, l1_ratio):
    Z, y = problem(1000, 15, classes=0)
    X = (0.3 * Z + Z[:, :1]) * np.geomspace(0.2, 50, 15) + 100
    exact = linear_model.ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6).fit(X, y)
    model = fit(SGDRegressor(penalty="elasticnet", alpha=0.05, l1_ratio=l1_ratio), X, y)
    assert 0 < np.count_nonzero(exact.coef_) < 15
    np.testing.assert_array_equal(model.coef_ == 0, exact.coef_ == 0)


def test_each_weight_is_within_a_tenth_of_its_standard_error(fit):
    rng = np.random.default_rng(4)
    X = np.c_[rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.01]
    y = (rng.random(20_000) < expit(X[:, 0] + X[:, 3] - 5)) * 1
    exact = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(X, y)
    Z, curvatures = np.c_[X, np.ones(20_000)], exact.predict_proba(X).prod(axis=1)
    errors = np.sqrt(np.diag(np.linalg.inv(Z.T * curvatures @ Z + np.diag([2, 2, 2, 2, 0]))))
    assert (abs(fit(SGDClassifier("log_loss", alpha=1e-4), X, y).coef_ - exact.coef_) < errors[:4] / 10).all()


def test_one_class_flags_nu_of_the_rows(fit):
    X = np.abs(problem(3000)[0]) * np.geomspace(1, 100, 12)
    flagged = fit(SGDOneClassSVM(0.1, random_state=0), X, X[:, 0]).predict(X) == -1
    assert flagged.mean() == pytest.approx(0.1, abs=0.001)


def test_the_gap_of_one_class_is_honest_where_the_offset_is_unbounded():
    X = np.abs(problem(600)[0]) * np.geomspace(1, 30, 12)
    model, mean = SGDOneClassSVM(1.0).fit(X), X.mean(axis=0)
    assert np.sum((model.coef_ - mean) ** 2) / (mean @ mean) <= model.gap_[0] + 1e-12 <= 5e-3


def test_softmax_on_more_rows_than_a_spool_keeps_in_memory():
    X, y = problem(300_000, 8, classes=4)
    exact = linear_model.LogisticRegression(C=1 / 30, solver="newton-cholesky").fit(X, y)
    model = SGDClassifier("log_loss", multi_class="multinomial", alpha=1e-4)
    model.fit_stream((X[rows], y[rows]) for rows in np.array_split(np.argsort(y), 20))
    losses = [metrics.log_loss(y, each.predict_proba(X)) for each in (model, exact)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.fixture(scope="module")
def documents():
    """Word counts, with a few words that one document repeats thousands of times."""
    rng = np.random.default_rng(0)
    ends = np.r_[0, np.ceil(rng.lognormal(4, 1, 6000)).astype(int).cumsum()]
    words = (30_000 ** rng.random(ends[-1])).astype(np.int32) - 1
    counts = sp.csr_matrix((rng.geometric(0.7, ends[-1]) * 1.0, words, ends))
    counts.sum_duplicates()
    scores = counts @ rng.normal(size=counts.shape[1]) / np.sqrt(np.diff(ends))
    counts.data[rng.integers(counts.nnz, size=20)] = 5000
    return counts, (scores + 2 * rng.normal(size=6000) > np.median(scores)) * 1


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_hinge"])
@pytest.mark.parametrize("penalty", ["l2", "elasticnet", "l1"])
def test_raw_word_counts_need_no_warning(documents, loss, penalty):
    assert SGDClassifier(loss, penalty=penalty, random_state=0).fit(*documents).gap_[0] <= 5e-3


@pytest.mark.parametrize("passes", [10, 30, 1000])
def test_the_l1_threshold_bounds_the_gap_of_a_wide_model(documents, passes):
    settings = {"penalty": "l1", "alpha": 5e-4, "fit_intercept": False, "learning_rate": "scale_free"}
    with warnings.catch_warnings(action="ignore"):
        model = SGDClassifier("log_loss", max_iter=passes, random_state=0, **settings).fit(*documents)
    exact = linear_model.LogisticRegression(
        C=1 / 3, l1_ratio=1, solver="liblinear", fit_intercept=False, tol=1e-7, random_state=0
    ).fit(*documents)
    best = objective(model, *documents, at=(exact.coef_[0], 0.0))
    assert objective(model, *documents) / best - 1 <= model.gap_[0]
    if model.n_iter_ < passes:
        assert ((model.coef_ == 0) != (exact.coef_ == 0)).sum() <= 0.03 * np.count_nonzero(exact.coef_)


def test_softmax_with_positive_weights_and_l1():
    X, y = load_wine(return_X_y=True)
    model = SGDClassifier("log_loss", multi_class="multinomial", penalty="l1", positive=True).fit(X, y)
    assert (model.score(X, y), model.coef_.min()) == (1, 0)


def test_what_never_occurs_needs_no_warning():
    X, y = problem()
    assert not SGDClassifier("log_loss").fit(X, np.c_[y, 0 * y]).predict(X)[:, 1].any()
    assert SGDRegressor("poisson").fit(X, 0 * y).predict(X).max() < 1e-9


def test_a_fit_that_is_cut_short_states_its_gap():
    X, y = problem(500, 20, classes=0)
    X = X + 50 * X[:, :1]
    with pytest.warns(ConvergenceWarning, match="gap to the optimum may be as much as"):
        model = SGDRegressor(alpha=1e-4, learning_rate="scale_free", max_iter=2).fit(X, y)
    assert 1e-3 < objective(model, X, y) / optimum(model, X, y) - 1 <= model.gap_[0]


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_no_tolerance_runs_every_pass_and_a_zero_one_ends_at_rounding(loss):
    X, y = problem()
    assert SGDClassifier(loss, tol=None, max_iter=70).fit(X, y).n_iter_ == 70
    model = SGDClassifier(loss, tol=0).fit(X, y)
    assert model.gap_[0] < 1e-8
    assert model.n_iter_ < 300


@pytest.mark.parametrize("quantile", [0.03, 0.5, 0.9])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_steps_alone_find_each_quantile_of_sorted_weighted_rows(quantile, dtype):
    X, y = problem(1500, 11, classes=0)
    order, weights = np.argsort(y), np.random.default_rng(5).integers(4, size=1500)
    X, y = (X[order] + 50).astype(dtype), np.c_[y[order], -3 * y[order]]
    model = SGDRegressor("quantile", quantile=quantile, alpha=1e-4, penalty=None, learning_rate="scale_free")
    found = model.set_params(random_state=0).fit(X, y, sample_weight=weights).predict(X)
    for output, predictions in zip(y.T, found.T, strict=True):
        exact = linear_model.QuantileRegressor(quantile=quantile, alpha=0).fit(X, output, weights)
        ours, best = (
            metrics.mean_pinball_loss(output, each, sample_weight=weights, alpha=quantile)
            for each in (predictions, exact.predict(X))
        )
        assert ours <= 1.005 * best


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 17, 48, 49, 140, 141])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_least_squares_is_exact_at_any_width(columns, dtype):
    X, y = problem(1003, columns, 0, density=0.05)
    X = abs(10 * X).astype(dtype)
    exact = linear_model.Ridge(0.01 * len(y)).fit(X.astype(float), y)
    model = SGDRegressor(alpha=0.01).fit(X, y)
    assert objective(model, X, y) == pytest.approx(objective(model, X, y, at=(exact.coef_, exact.intercept_)))
    assert model.n_iter_ == 2


def test_a_sample_that_misleads_only_costs_passes():
    X, y = problem(16_000, 4, noise=0.1)
    y[::8] = 1 - y[::8]
    model = SGDClassifier("log_loss", alpha=1e-4).fit(X, y)
    assert objective(model, X, y) == pytest.approx(optimum(model, X, y), rel=1e-7)


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_sparse_rows_that_repeat_do_not_overshoot(loss, shuffle):
    X, y = problem(150, 60, 2 * (loss in CLASS_LOSSES), density=0.1)
    X, y = sp.csr_array(np.repeat(X, 8, axis=0)), np.repeat(y, 8)
    kind = SGDClassifier if loss in CLASS_LOSSES else SGDRegressor
    model = kind(loss, alpha=0.01, learning_rate="scale_free", shuffle=shuffle, random_state=0).fit(X, y)
    assert objective(model, X, y) <= optimum(model, X, y) * (1 + model.gap_[0] + 1e-9)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_steps_on_sparse_rows_follow_the_units_of_y(unit):
    X, y = problem(2000, 100, 0, density=0.05)
    model = SGDRegressor(alpha=0.01, learning_rate="scale_free", random_state=0)
    expected = model.fit(sp.csr_array(X), y).coef_
    np.testing.assert_allclose(model.fit(sp.csr_array(X), y * unit).coef_ / unit, expected, atol=1e-6)


def test_a_tiny_column_among_flags_is_not_held_to_their_rate():
    rng = np.random.default_rng(0)
    flags, signal = rng.random((40_000, 200)) < 0.03, rng.normal(size=40_000) * (rng.random(40_000) < 0.1)
    X, y = sp.csr_array(np.c_[flags, 1e-6 * signal]), 3 * signal + rng.logistic(size=40_000) > 0
    model = SGDClassifier("log_loss", learning_rate="scale_free", random_state=0).fit(X, y)
    assert model.coef_[0, -1] * 1e-6 == pytest.approx(3, rel=0.15)
    assert model.n_iter_ < 30


@pytest.mark.parametrize("params", [{"alpha": 1e-8}, {"alpha": 1e-8, "penalty": None}])
def test_a_rare_level_that_a_sample_separates_comes_back(params):
    rng = np.random.default_rng(7)
    X = 1.0 * (rng.random((20_000, 16)) < np.geomspace(0.5, 3e-4, 16))
    y = X @ rng.normal(size=16) + rng.logistic(size=len(X)) > 0
    model = SGDClassifier("log_loss", **params).fit(X, y)
    assert objective(model, X, y) == pytest.approx(optimum(model, X, y), rel=1e-6)


def test_sparse_steps_on_a_rare_class_are_not_cut_for_nothing():
    X = sp.random(1000, 3000, 0.003, "csr", random_state=0) / 100
    assert SGDClassifier("log_loss", random_state=0).fit(X, np.arange(1000) < 3).n_iter_ <= 10


@pytest.mark.parametrize(("loss", "classes"), [("hinge", 2), ("log_loss", 2), ("hinge", 3)])
def test_long_documents_that_recur_with_another_label_take_few_epochs(loss, classes):
    rng = np.random.default_rng(0)
    words = (50_000 ** rng.random(600_000)).astype(np.int32)
    X = sp.csr_matrix((np.ones(600_000), words, np.arange(0, 600_001, 300)))
    X.sum_duplicates()
    X, y = X[np.r_[:2000, :5]], rng.integers(classes, size=2005)
    y[2000:] = y[:5] == 0
    model = SGDClassifier(loss, random_state=0).fit(X, y)
    assert model.learning_rate_ == "scale_free"
    assert model.n_iter_ < 40


def test_no_class_of_a_panel_is_left_behind_by_the_extra_sweeps():
    model = SGDClassifier(random_state=0).fit(*problem(6000, 400, 3, noise=0.1))
    assert model.learning_rate_ == "scale_free"
    assert model.n_iter_ < 40
