"""`learning_rate="auto"` against exact solvers, on data that nobody has scaled."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import LAYOUTS, VALUE_LOSSES, assert_close, feed, objective, optimum, problem
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from sklearn import datasets
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

KINDS = ["plain", "scales", "timestamps", "redundant", "correlated", "heavy", "few rows", "counts", "mixed"]
SMOOTH = [
    "log_loss",
    "modified_huber",
    "squared_hinge",
    "squared_error",
    "huber",
    "squared_epsilon_insensitive",
]
layouts = pytest.mark.parametrize("layout", LAYOUTS)


def awkward(kind, classify, rows=1500, seed=0):
    """Return raw columns of one awkward kind, and targets that they explain in part."""
    rng = np.random.default_rng(seed)
    rows, columns = (30, 3) if kind == "few rows" else (rows, 12)
    Z = rng.normal(size=(rows, columns))
    if kind == "correlated":
        Z = 0.15 * Z + rng.normal(size=(rows, 1))
    elif kind == "heavy":
        Z = rng.standard_t(2, Z.shape)
    elif kind in ("counts", "mixed"):
        Z = rng.poisson(np.geomspace(0.02, 3, columns), Z.shape) * 1.0
    w = rng.normal(size=columns)
    signal = Z @ (w - w.mean())
    signal = (signal - np.median(signal)) / np.subtract(*np.percentile(signal, [84, 16])) * 2
    y = signal + (1.5 if kind == "few rows" else 0.7) * rng.normal(size=rows)
    if kind == "scales":
        Z = Z * np.geomspace(1e-6, 1e6, columns)
    elif kind == "timestamps":
        Z[:, :2] = Z[:, :2] * [1e6, 1e4] + 1.7e9
    elif kind == "redundant":
        Z = np.c_[Z, Z[:, :3], np.full(rows, 7.0), np.zeros(rows)]
    elif kind == "mixed":
        Z = np.c_[Z, 1.7e9 + 1e5 * (y + 2 * rng.normal(size=rows)), 1e6 * rng.exponential(size=rows)]
    return Z, (y > 0).astype(int) if classify else y


def make(loss, **params):
    return (SGDRegressor if loss in VALUE_LOSSES else SGDClassifier)(loss, random_state=0, **params)


def assert_near_optimum(model, X, y, weights=None):
    with warnings.catch_warnings(action="error"):
        model.set_params(alpha=model.alpha or 1e-4).fit(X, y, sample_weight=weights)
    factor = 1.0 if weights is None else weights
    assert objective(model, X, y, factor) <= optimum(model, X, y, factor) * (
        1.001 if model.loss in SMOOTH else 1.005
    )


@layouts
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", [*SMOOTH, "hinge", "epsilon_insensitive"])
def test_reaches_the_optimum(layout, kind, loss):
    X, y = awkward(kind, loss not in VALUE_LOSSES)
    assert_near_optimum(make(loss), LAYOUTS[layout](X), y)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "few rows"])
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error"])
def test_reaches_the_optimum_of_many_rows_in_few_passes(kind, loss):
    model = make(loss)
    assert_near_optimum(model, *awkward(kind, loss != "squared_error", rows=30_000))
    assert model.n_iter_ <= {"squared_error": 4, "log_loss": 12, "hinge": 30}[loss]


@layouts
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["hinge", "squared_error"])
@pytest.mark.parametrize("option", ["no intercept", "no penalty", "weights", "warm"])
def test_options_reach_the_optimum(layout, kind, loss, option):
    X, y = awkward(kind, loss == "hinge", seed=1)
    X = LAYOUTS[layout](X)
    model = make(
        loss, fit_intercept=option != "no intercept", penalty=None if option == "no penalty" else "l2"
    )
    if option == "warm":
        model.set_params(warm_start=True).fit(X[::3], y[::-1][::3])
    assert_near_optimum(
        model, X, y, 1000 * np.random.default_rng(0).exponential(size=len(y)) if option == "weights" else None
    )


@pytest.mark.parametrize("spread", [0, 2])
def test_more_columns_than_rows(spread):
    X, y = problem(80, 400, classes=0)
    X = X * np.logspace(-spread, spread, 400)
    assert_close(
        SGDRegressor(alpha=1e-4, tol=1e-8, random_state=0).fit(X, y).coef_,
        Ridge(80 * 1e-4, solver="svd").fit(X, y).coef_,
        0.02,
    )


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_one_percent_positives(loss):
    X, y = awkward("scales", False, rows=20_000)
    assert_near_optimum(make(loss), X, (y > np.quantile(y, 0.99)).astype(int))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_bundled_sets_score_as_an_exact_solver_does(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    exact = OneVsRestClassifier(LogisticRegression(C=1 / (0.8 * len(y) * 1e-4), solver="newton-cholesky"))
    assert cross_val_score(make("log_loss"), X, y).mean() >= cross_val_score(
        exact, X, y
    ).mean() - 0.01 - 1 / len(y)


def test_perceptron_is_accurate():
    X, y = awkward("timestamps", True)
    assert make("perceptron").fit(X, y).score(X, y) >= make("log_loss").fit(X, y).score(X, y) - 0.015


def test_probabilities_are_those_of_the_exact_solver():
    X, y = problem(4000, 30)
    exact = LogisticRegression(C=1 / (2000 * 1e-4)).fit(X[:2000], y[:2000])
    losses = [
        log_loss(y[2000:], model.predict_proba(X[2000:]))
        for model in (make("log_loss").fit(X[:2000], y[:2000]), exact)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.005)


@layouts
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize(("rows", "columns"), [(3000, 60), (150, 500)])
def test_l1_finds_the_support_of_the_lasso(layout, l1_ratio, rows, columns):
    X = problem(rows, columns)[0] * np.geomspace(0.3, 3, columns)
    y = X[:, ::10][:, :6].sum(axis=1) + np.random.default_rng(1).normal(size=rows)
    model = SGDRegressor(penalty="elasticnet", l1_ratio=l1_ratio, alpha=0.2, random_state=0).fit(
        LAYOUTS[layout](X), y
    )
    exact = ElasticNet(0.2, l1_ratio=l1_ratio, tol=1e-10, max_iter=10_000).fit(X, y)
    np.testing.assert_array_equal(model.coef_ != 0, exact.coef_ != 0)
    assert objective(model, X, y) <= 1.00001 * objective(model, X, y, at=(exact.coef_, exact.intercept_))


@pytest.mark.parametrize("penalty", ["l2", None])
@pytest.mark.parametrize("rows", [500, 20_000])
@pytest.mark.parametrize("factor", [1e-3, 1e6])
def test_the_unit_of_y_changes_nothing(penalty, rows, factor):
    X, y = awkward("scales", False, rows)
    plain, scaled = (make("squared_error", penalty=penalty).fit(X, y * unit) for unit in (1, factor))
    assert scaled.n_iter_ == plain.n_iter_
    assert_close(scaled.predict(X) / factor, plain.predict(X), 1e-6)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_robust_losses_in_dollars(loss):
    X, y = awkward("plain", False)
    dollars = 2e5 + 1e5 * y
    assert_near_optimum(make(loss, alpha=1e-9), X, dollars)
    assert make(loss).fit(X, dollars).score(X, dollars) > make("squared_error").fit(X, y).score(X, y) - 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["plain", "timestamps", "counts", "redundant"])
def test_ordinary_fits_do_not_warn(kind):
    assert make("hinge").fit(*awkward(kind, True)).n_iter_ < 50


@layouts
@pytest.mark.parametrize("nu", [0.05, 0.5, 1.0])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_one_class_flags_nu_and_finds_the_svm(layout, nu, unit):
    X = np.abs(awkward("counts", False, 600)[0] + problem(600)[0]) * np.geomspace(1, 30, 12)
    model = SGDOneClassSVM(nu, random_state=0).fit(LAYOUTS[layout](X * unit))
    assert (model.predict(X * unit) == -1).mean() == pytest.approx(nu, abs=1e-9)
    exact = (
        OneClassSVM(kernel="linear", nu=nu, tol=1e-6).fit(X).coef_[0] / (nu * len(X))
        if nu < 1
        else X.mean(axis=0)
    )

    def cost(w):
        """The objective with the best offset for these weights."""
        return nu / 2 * w @ w - np.sort(X @ w)[: round(nu * len(X))].sum() / len(X)

    assert cost(model.coef_ / unit) == pytest.approx(cost(exact), rel=0.002)


def test_one_class_with_nu_of_1_finds_the_mean_row_from_any_seed():
    X = np.abs(awkward("counts", False, 600)[0] + problem(600)[0]) * np.geomspace(1, 30, 12)
    for seed in range(20):
        assert SGDOneClassSVM(1.0, tol=1e-8, random_state=seed).fit(X).coef_ == pytest.approx(
            X.mean(axis=0), rel=1e-3
        )


def test_one_class_flags_nu_of_the_weight():
    X, weights = np.abs(problem(2000)[0]), np.random.default_rng(0).exponential(10, 2000)
    flagged = SGDOneClassSVM(0.2, random_state=0).fit(X, sample_weight=weights).predict(X) == -1
    assert np.average(flagged, weights=weights) == pytest.approx(0.2, abs=0.003)


def test_one_class_after_nystroem_matches_the_kernel_svm():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(-2, 0.5, (500, 2)), rng.normal(2, 0.7, (500, 2)), rng.uniform(-5, 5, (60, 2))]
    inlier = np.arange(len(X)) < 1000
    ours = make_pipeline(
        Nystroem(gamma=0.5, n_components=300, random_state=0), SGDOneClassSVM(0.1, random_state=0)
    )
    aucs = [
        roc_auc_score(inlier, model.fit(X).decision_function(X))
        for model in (ours, OneClassSVM(gamma=0.5, nu=0.1))
    ]
    assert aucs[0] == pytest.approx(aucs[1], abs=0.01)


def test_one_class_warns_when_the_rows_surround_the_origin():
    with pytest.warns(UserWarning, match="surround the origin"):
        SGDOneClassSVM(random_state=0).fit(StandardScaler().fit_transform(problem()[0]))


@layouts
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("few rows", "correlated")])
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "perceptron", "squared_error", "huber"])
def test_one_pass_over_a_stream_is_near_fit(layout, kind, loss):
    X, y = awkward(kind, loss not in VALUE_LOSSES, rows=14_000)
    X, y = LAYOUTS[layout](X), y + 1e9 * (loss in VALUE_LOSSES)
    target = make(loss).fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:])
    for size in (32, 10_000):
        assert feed(make(loss), X[:10_000], y[:10_000], size).score(X[10_000:], y[10_000:]) >= target - 0.02


@layouts
@pytest.mark.parametrize("loss", ["hinge", "squared_error"])
@pytest.mark.parametrize("before", [0.0, 5.0, "tiny"])
def test_a_column_that_wakes_up_late_does_no_harm(layout, loss, before):
    X, y = awkward("plain", loss == "hinge", rows=14_000)
    late = np.random.default_rng(5).normal(size=len(X)) * 1e6
    late[:8000] = late[:8000] * 1e-6 if before == "tiny" else before
    wider = LAYOUTS[layout](np.c_[X, late])
    scores = [feed(make(loss), Z[:10_000], y[:10_000], 32).score(Z[10_000:], y[10_000:]) for Z in (wider, X)]
    assert scores[0] >= scores[1] - 0.01


def test_a_one_class_stream_flags_about_nu():
    X = np.abs(problem(20_000)[0]) * np.geomspace(1, 1000, 12)
    assert (feed(SGDOneClassSVM(0.1, random_state=0), X, X, 32).predict(X) == -1).mean() == pytest.approx(
        0.1, abs=0.02
    )


def test_a_stream_goes_on_from_fit_without_a_jolt():
    X, y = awkward("timestamps", False, rows=3000)
    model = make("squared_error", alpha=1e-4).fit(X[:2900], y[:2900])
    before = objective(model, X, y)
    assert objective(feed(model, X[2900:], y[2900:], 1), X, y) <= 1.003 * before


def test_sparse_text_reaches_the_optimum():
    rng = np.random.default_rng(0)
    counts = sp.csr_array(rng.poisson(20 / np.arange(1, 3001), (2000, 3000)) * 1.0)
    y = (counts @ rng.normal(size=3000) + 10 * rng.normal(size=2000) > 0) * 1
    model, exact = (
        make("log_loss", alpha=1e-2).fit(counts, y),
        LogisticRegression(C=1 / 20, tol=1e-8, max_iter=2000).fit(counts, y),
    )
    assert objective(model, counts, y) <= 1.001 * objective(
        model, counts, y, at=(exact.coef_[0], exact.intercept_[0])
    )


@layouts
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("every", [200, 20_000])
def test_sentinel_values_do_not_silence_their_column(layout, loss, every):
    X = np.random.default_rng(0).normal(size=(12_000, 5))
    y = X[:, 0] > X[:, 1]
    X[np.flatnonzero(y)[50::every], 0] = 999_999
    X = LAYOUTS[layout](X)
    assert min(model.score(X, y) for model in (make(loss).fit(X, y), feed(make(loss), X, y, 32))) > 0.99


@layouts
@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_columns_that_span_orders_of_magnitude(layout, loss):
    X = np.random.default_rng(0).lognormal(0, 3, (5000, 5))
    X, y = LAYOUTS[layout](X), X[:, 0] > X[:, 1]
    assert (
        make(loss).fit(X, y).score(X, y)
        >= LogisticRegression(C=2, solver="newton-cholesky").fit(X, y).score(X, y) - 0.01
    )


@layouts
@pytest.mark.parametrize("params", [{}, {"penalty": None}, {"solver": "saga"}, {"warm_start": True}])
def test_a_signal_between_nearly_collinear_columns(layout, params):
    rng = np.random.default_rng(0)
    start, duration, year = (
        1.7e9 + rng.uniform(0, 3e7, 3000),
        rng.exponential(3600, 3000),
        rng.uniform(1990, 2020, 3000),
    )
    X = np.c_[start, rng.normal(size=(3000, 80)), start + duration, year, year**2, start]
    y = duration / 3600 + (year - 2005) ** 2 / 60 + rng.normal(size=3000)
    model, rows = make("squared_error", alpha=1e-4, **params), LAYOUTS[layout](X)
    target = optimum(model, X[:, :-1], y)
    assert objective(model.fit(rows, y).fit(rows, y), X, y) <= 1.02 * target
    assert objective(model.set_params(solver="sgd").partial_fit(rows[:10], y[:10]), X, y) <= 1.02 * target
    assert make("log_loss").fit(rows, duration > 3600).score(rows, duration > 3600) > 0.98


@layouts
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
def test_a_stream_keeps_the_weights_of_a_fit(layout, penalty):
    X, y = awkward("scales", True, rows=3000)
    model = make("log_loss", penalty=penalty).fit(LAYOUTS[layout](X[:2900]), y[:2900])
    before = model.coef_
    assert feed(model, LAYOUTS[layout](X[2900:]), y[2900:], 10).coef_ == pytest.approx(before, rel=0.1)


@pytest.mark.parametrize("loss", ["huber", "quantile", "epsilon_insensitive"])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("origin", ["fit", "assigned"])
def test_a_robust_stream_keeps_the_weights_that_it_starts_from(loss, penalty, origin):
    X, y = awkward("scales", False)
    model = fitted = SGDRegressor(loss, penalty=penalty, random_state=0).fit(X, y)
    before = fitted.score(X, y)
    if origin == "assigned":
        model = clone(fitted)
        model.coef_, model.intercept_ = fitted.coef_, fitted.intercept_
    for rows in np.split(np.arange(30), [1, 10]):
        assert model.partial_fit(X[rows], y[rows]).score(X, y) > before - 0.01


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_small_batch_does_not_wreck_weights_from_elsewhere(penalty):
    X, y = awkward("heavy", False)
    exact = Ridge().fit(X, y)
    for start in range(0, 200, 10):
        model = make("squared_error", penalty=penalty)
        model.coef_, model.intercept_ = exact.coef_, exact.intercept_
        assert (
            model.partial_fit(X[start : start + 10], y[start : start + 10]).score(X, y)
            > exact.score(X, y) - 0.01
        )
