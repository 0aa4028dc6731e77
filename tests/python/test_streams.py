"""The default `partial_fit`: awkward rows, late arrivals, drift, and weights from elsewhere."""

import pickle

import numpy as np
import pytest
import schuss
import scipy.sparse as sp
from helpers import VALUE_LOSSES, assert_close, feed, loss_and_slope, problem, state
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from scipy.special import expit
from sklearn import linear_model, metrics
from sklearn.base import clone


def widened(X):
    """Return X with too many columns for all to be refitted."""
    return np.c_[X, np.zeros((len(X), 300))]


def crowded(X):
    """Return X with too many numeric columns for any to be refitted without need."""
    return widened(np.c_[X, np.random.default_rng(len(X)).normal(size=(len(X), 33))])


NARROW = {"dense": np.asarray, "csr": sp.csr_matrix}
NOISELESS = NARROW | {"wide": widened, "wide csr": lambda X: sp.csr_matrix(widened(X))}
FORMS = NOISELESS | {"crowded": crowded}
narrow = pytest.mark.parametrize("form", NARROW.values(), ids=NARROW)
# For tests with too few rows to rule out columns of noise.
noiseless = pytest.mark.parametrize("form", NOISELESS.values(), ids=NOISELESS)
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def make(loss, **params):
    is_regressor = loss in [*VALUE_LOSSES, "quantile", "poisson"]
    return (SGDRegressor if is_regressor else SGDClassifier)(loss, **{"shuffle": False} | params)


def problem_of(loss, rows, columns=10, **options):
    return problem(rows, columns, 0 if isinstance(make(loss), SGDRegressor) else 2, **options)


def hashed_fields(rows, seed=0):
    """Return ten one-hot fields with long tails, and labels that they explain."""
    rng = np.random.default_rng(seed)
    columns = rng.zipf(1.6, (rows, 10)) % 500 + 500 * np.arange(10)
    X = sp.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 10)))
    scores = X @ rng.normal(size=X.shape[1])
    return X, (scores - np.median(scores) + rng.logistic(size=rows) > 0) * 1


@narrow
def test_least_squares_is_the_exact_ridge_on_the_rows_so_far(form):
    X, y = problem(20_000, 8, classes=0)
    X = (X + 30 * X[:, :1]) * np.geomspace(1, 1e4, 8) + 1e6
    exact, model = (
        linear_model.Ridge(2.0).fit(X, y),
        make("squared_error", alpha=1e-4).partial_fit(form(X), y),
    )
    assert metrics.r2_score(exact.predict(X), model.predict(X)) > 0.9995


@noiseless
@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "log_loss", "hinge"])
def test_a_signal_in_the_difference_of_two_columns(form, loss):
    rng = np.random.default_rng(0)
    start, wait = 1.6e9 + rng.uniform(0, 1e8, 5000), rng.exponential(500, 5000)
    X, y = form(np.c_[start, rng.normal(size=5000), start + wait]), wait + 50 * rng.normal(size=5000)
    y = y if isinstance(make(loss), SGDRegressor) else (y > 400) * 1
    assert make(loss).partial_fit(X, y).score(X, y) > make(loss).fit(X, y).score(X, y) - 0.005


def trips(rows, seed=0):
    """Return one-hot fields, a start and an end time and a distance, and a target that needs the duration."""
    rng, fields = np.random.default_rng(seed), hashed_fields(rows, seed)[0][:, :1000]
    start, duration = 1.6e9 + rng.uniform(0, 1e8, rows), rng.exponential(500, rows)
    distance = rng.normal(40, 8, rows)
    X = sp.hstack([fields, np.c_[start, distance, start + duration]], format="csr")
    return X, duration / 500 + distance / 10 + fields @ rng.normal(size=1000) + rng.normal(0, 0.3, rows)


@pytest.mark.parametrize("loss", ["squared_error", "quantile", "log_loss", "hinge"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_numeric_columns_among_one_hot_fields_come_close_to_fit(loss, penalty):
    X, y = trips(25_000)
    model = make(loss, penalty=penalty)
    y = y if isinstance(model, SGDRegressor) else (y > np.median(y)) * 1
    whole, streamed = clone(model).fit(X[:20_000], y[:20_000]), model.partial_fit(X[:20_000], y[:20_000])
    assert streamed.score(X[20_000:], y[20_000:]) > whole.score(X[20_000:], y[20_000:]) - 0.015


def test_twin_columns_that_come_late_are_found_among_many():
    rng = np.random.default_rng(8)
    X, wait = rng.normal(size=(12_000, 400)), rng.exponential(1, 12_000)
    X[:, 7] *= 1e5
    X[:, 390] = -3 * (X[:, 7] + wait)
    X[:3000, [7, 390]], wait[:3000] = 0, 1
    y = wait + X[:, 0] + rng.normal(0, 0.2, 12_000)
    assert make("squared_error").partial_fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:]) > 0.96


def test_many_columns_far_from_zero_need_no_intercept():
    X, y = problem(10_000, 100, classes=0)
    X, model = widened(X + 20), make("squared_error", fit_intercept=False)
    assert model.partial_fit(X, y).score(X, y) > clone(model).fit(X, y).score(X, y) - 0.01


@forms
def test_softmax_on_collinear_columns_comes_close_to_fit(form):
    Z, y = problem(12_000, 4, classes=5)
    X, model = form(Z + 1000 * Z[:, :1]), make("log_loss", multi_class="multinomial")
    assert model.partial_fit(X, y).score(X, y) > clone(model).fit(X, y).score(X, y) - 0.01


@pytest.mark.parametrize("params", [{"loss": "poisson"}, {"loss": "log_loss", "multi_class": "multinomial"}])
def test_a_head_that_grows_survives_any_cut_pickle_and_failure(params):
    X, y = trips(3000)
    late = np.random.default_rng(9).lognormal(0, 2, (3000, 2)) * (np.arange(3000) >= 300)[:, None]
    X, y = sp.hstack([X, late], format="csr"), np.digitize(y, np.quantile(y, [0.3, 0.6]))
    first = {"classes": range(3)} if "multi_class" in params else {}
    whole, model = make(**params).partial_fit(X, y), make(**params)

    def interrupted(model, rows):
        spoilt = X[np.tile(rows, 3)].toarray()
        spoilt[-1, 0] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            model.partial_fit(spoilt, y[np.tile(rows, 3)])

    for rows in np.split(np.arange(3000), [1, 20, 50, 290, 600, 601, 1500]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], **first)))
        interrupted(model, np.arange(2000, 3000))
    np.testing.assert_array_equal(state(model), state(whole))


@forms
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "modified_huber"])
@pytest.mark.parametrize(("row", "value"), [(0, 1e6), (1, -1e9), (0, 1e30), (40, 1e7), (3000, 1e12)])
def test_one_huge_value_does_not_silence_its_column(form, loss, row, value):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(12_000, 4))
    y = (rng.random(12_000) < expit(5 * X[:, 2])) * 1
    best = np.mean((X[:, 2] > 0) == y)
    X[row, 2], y[row] = value, value > 0
    assert make(loss).partial_fit(form(X), y).score(form(X), y) > best - 0.015


@forms
@pytest.mark.parametrize("rows", [3, 6, 12, 200])
@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_a_column_that_first_varies_by_rounding_alone(form, rows, loss):
    X, y = problem_of(loss, 3000)
    X[:rows, 0] = np.resize([0.3, 0.1 + 0.2], rows)
    assert make(loss).partial_fit(form(X), y).score(form(X), y) > make(loss).fit(X, y).score(X, y) - 0.01


@noiseless
@pytest.mark.parametrize("loss", ["squared_hinge", "modified_huber", "hinge"])
@pytest.mark.parametrize("seed", range(3))
def test_separable_rows_do_not_make_the_weights_run_away(form, loss, seed):
    X = np.random.default_rng(seed).normal(size=(8000, 20))
    X, y = form(X + 5), (X.sum(axis=1) > 0) * 1
    assert make(loss).partial_fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.985


@pytest.mark.parametrize("loss", ["squared_hinge", "modified_huber"])
@pytest.mark.parametrize("penalty", ["l2", None])
def test_rare_classes_do_not_make_a_small_head_run_away(loss, penalty):
    for rng in map(np.random.default_rng, range(8)):
        X = np.c_[np.eye(400)[rng.zipf(1.4, 3000) % 400], rng.normal(size=(3000, 2))]
        y = (X @ rng.normal(size=(402, 6))).argmax(axis=1)
        ours, steps = (make(loss, penalty=penalty, learning_rate=rate) for rate in ("auto", "scale_free"))
        assert ours.partial_fit(X, y).progressive_loss_ < 1.2 * steps.partial_fit(X, y).progressive_loss_


def test_many_levels_and_little_noise_do_not_pass_for_drift():
    rng = np.random.default_rng(7)
    X = np.c_[rng.normal(size=8000), np.eye(100)[rng.zipf(1.3, 8000) % 100]]
    y = X @ np.r_[20, rng.normal(size=100)] + 0.1 * rng.normal(size=8000)
    assert make("squared_error").partial_fit(X, y).score(X, y) > 0.9999


@narrow
def test_a_code_for_unknown_is_heeded_at_once(form):
    X, y = problem(3100, 5, classes=0)
    X[3000, 0] = 999_999
    assert make("squared_error").partial_fit(form(X[:3010]), y[:3010]).predict(X[[3000]]) == pytest.approx(
        y[3000], abs=3
    )


@forms
def test_a_code_for_unknown_does_not_wreck_the_other_weights(form):
    X, y = problem(3000, 20, classes=0)
    coded = X.copy()
    coded[2500, 0] = 999_999
    model = make("squared_error").partial_fit(form(coded), y)
    assert model.score(form(X), y) > make("squared_error").fit(coded, y).score(X, y) - 0.02


@forms
@pytest.mark.parametrize("seed", range(3))
def test_a_log_link_stays_in_bounds_on_heavy_tails(form, seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 1.8, (20_000, 4))
    y = rng.poisson(2 + 3 * np.log1p(X[:, 1])) + 0.5
    most = make("poisson").partial_fit(form(X), y).predict(form(X)).max()
    assert most < 100 * max(y.max(), make("poisson").fit(X, y).predict(X).max())


def test_a_rare_level_with_a_high_rate_is_not_taken_for_a_heavy_tail():
    X, rng = hashed_fields(30_000)[0], np.random.default_rng(10)
    means = np.exp(4 * X[:, 3].toarray()[:, 0] - 3)
    y = rng.poisson(means) * rng.gamma(2, 0.5, 30_000)
    predictions = SGDRegressor("tweedie", shuffle=False).partial_fit(X, y).predict(X)
    assert np.log(predictions[means > 1]).mean() == pytest.approx(1, abs=0.2)


@forms
@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.98])
def test_a_quantile_has_its_share_of_the_rows_below_it(form, quantile):
    X, y = problem(30_000, 6, classes=0)
    below = y < make("quantile", quantile=quantile).partial_fit(form(X), y).predict(form(X))
    assert below.mean() == pytest.approx(quantile, abs=0.25 * min(quantile, 1 - quantile, 0.1))


@forms
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "log_loss"])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_late_column_is_learned_as_fast_as_an_early_one(form, loss, unit):
    X, y = problem(42_000, 4, classes=0)
    X[:40_000, 3] = 0
    y, X[:, 3] = y + 2 * X[:, 3], X[:, 3] * unit
    X, y = form(X), (y > 0) * 1 if loss == "log_loss" else y
    late, early = (make(loss).partial_fit(X[first:41_000], y[first:41_000]) for first in (0, 40_000))
    assert late.score(X[41_000:], y[41_000:]) > early.score(X[41_000:], y[41_000:]) - 0.02


@forms
@pytest.mark.parametrize(
    "params", [{}, {"loss": "log_loss"}, {"loss": "log_loss", "multi_class": "multinomial"}]
)
@pytest.mark.parametrize("classes", [None, range(4)])
def test_a_late_class_is_learned_as_fast_as_an_early_one(form, params, classes):
    rng = np.random.default_rng(2)
    y = np.r_[rng.integers(3, size=30_000), rng.integers(4, size=3000)]
    X = form(2.5 * np.eye(4)[y] + rng.normal(size=(len(y), 4)))
    late = SGDClassifier(shuffle=False, **params).partial_fit(X[:30_000], y[:30_000], classes)
    models = late, clone(late)
    late, early = (
        model.partial_fit(X[30_000:31_000], y[30_000:31_000]).score(X[31_000:], y[31_000:])
        for model in models
    )
    assert late > early - 0.02


@noiseless
@pytest.mark.parametrize(
    "params",
    [{"loss": loss} for loss in ("hinge", "log_loss", "squared_error", "quantile")]
    + [{"loss": "log_loss", "penalty": "l1"}],
)
@pytest.mark.parametrize("rows", [2000, 40_000])
def test_it_recovers_from_a_flip_in_a_quarter_of_the_rows(form, params, rows):
    X, y = problem_of(params["loss"], rows + rows // 4 + 3000)
    X, flipped, end = form(X), -y if y.dtype.kind == "f" else 1 - y, rows + rows // 4
    model = make(**params).partial_fit(X[:rows], y[:rows])
    before = model.score(X[end:], y[end:])
    assert model.partial_fit(X[rows:end], flipped[rows:end]).score(X[end:], flipped[end:]) > before - 0.02


@pytest.mark.parametrize("loss", ["hinge", "squared_error"])
def test_many_numeric_columns_recover_from_a_flip(loss):
    X, y = problem_of(loss, 28_000)
    X, flipped = crowded(X), -y if y.dtype.kind == "f" else 1 - y
    model = make(loss).partial_fit(X[:20_000], y[:20_000])
    before = model.score(X[25_000:], y[25_000:])
    model.partial_fit(X[20_000:25_000], flipped[20_000:25_000])
    assert model.score(X[25_000:], flipped[25_000:]) > before - 0.02


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_hashed_fields_recover_from_a_flip_as_a_new_model_would(loss):
    X, y = hashed_fields(55_000)
    models = make(loss).partial_fit(X[:40_000], 1 - y[:40_000]), make(loss)
    old, new = (
        model.partial_fit(X[40_000:50_000], y[40_000:50_000]).score(X[50_000:], y[50_000:])
        for model in models
    )
    assert old > new - 0.02


def test_on_events_in_time_order_it_is_as_good_as_ftrl():
    X, y = hashed_fields(6000)
    rng = np.random.default_rng(3)
    y = np.where(np.repeat(rng.random(30) < 0.3, 200) & (rng.random(6000) < 0.7), 1, y)
    ftrl, ahead = make("log_loss", learning_rate="ftrl").partial_fit(X[0], y[:1], [0, 1]), [0.5]
    for row in range(1, len(y)):
        ahead.append(ftrl.predict_proba(X[row])[0, 1])
        ftrl.partial_fit(X[row], y[[row]])
    assert make("log_loss").partial_fit(X, y).progressive_loss_ < 1.01 * metrics.log_loss(y, ahead)


@forms
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error", "huber", "quantile"])
def test_steady_rows_come_close_to_fit(form, loss):
    X, y = problem_of(loss, 20_000, 30)
    target = make(loss).fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:])
    assert (
        make(loss).partial_fit(form(X[:10_000]), y[:10_000]).score(form(X[10_000:]), y[10_000:])
        > target - 0.01
    )


@forms
@pytest.mark.parametrize("half_life", [500, 4000])
def test_a_half_life_halves_the_past(form, half_life):
    X = problem(10 * half_life, 3)[0]
    model = make("squared_error", half_life=half_life).partial_fit(
        form(X[: 8 * half_life]), 4 * X[: 8 * half_life, 0]
    )
    for rows, left in zip(np.split(X[8 * half_life :], 2), (2, 1), strict=True):
        assert model.partial_fit(form(rows), np.zeros(half_life)).coef_[0] == pytest.approx(left, abs=0.4)


@pytest.mark.parametrize("params", [{"half_life": 0}, {"half_life": "long"}, {"half_life": 9, "eta0": 0.1}])
def test_a_bad_half_life_is_refused(params):
    with pytest.raises(ValueError, match="half_life"):
        SGDRegressor(**params).partial_fit(*problem())


@forms
@pytest.mark.parametrize("loss", ["hinge", "log_loss", "squared_error"])
@pytest.mark.parametrize(
    "params", [{}, {"penalty": "l1", "alpha": 0.02}, {"positive": True}, {"half_life": 30}]
)
def test_the_progressive_loss_is_that_of_predicting_each_row_first(form, loss, params):
    X, y = problem(400, 5, 0 if loss == "squared_error" else 3, density=0.7)
    X, weights = form(X + 5 * (np.arange(5) == 0)), np.random.default_rng(4).uniform(0.5, 2, 400)
    first = {} if loss == "squared_error" else {"classes": range(3)}
    targets = 2 * np.eye(3)[y] - 1 if first else y[:, None]
    model, scores = make(loss, **params), np.zeros_like(targets)
    for row in range(400):
        if row:
            scores[row] = (model.decision_function if first else model.predict)(X[[row]])
        model.partial_fit(X[[row]], y[[row]], sample_weight=weights[[row]], **first)
    expected = np.average(loss_and_slope(loss, targets, scores)[0].sum(axis=1), weights=weights)
    assert model.progressive_loss_ == pytest.approx(expected, rel=1e-9)


def test_the_progressive_loss_of_softmax_outlasts_a_change_of_parameters_and_a_pickle():
    X, y = problem(300, 5, 11)
    model, ahead = make("log_loss", multi_class="multinomial"), [np.full(11, 1 / 11)]
    for row in range(300):
        model.set_params(alpha=1e-3 if row > 200 else None).partial_fit(X[[row]], y[[row]], range(11))
        ahead.append(model.predict_proba(X[[(row + 1) % 300]])[0])
    expected = metrics.log_loss(y, ahead[:-1], labels=range(11))
    assert pickle.loads(pickle.dumps(model)).progressive_loss_ == pytest.approx(expected, rel=1e-4)
    assert np.isnan(model.fit(X, y).progressive_loss_)


@forms
@pytest.mark.parametrize("loss", ["hinge", "quantile"])
def test_any_cut_and_any_pickle_give_the_same_bits_through_drift(form, loss):
    X, y = problem_of(loss, 2500, 6, density=0.6)
    X, y = form(X * np.geomspace(1, 1e5, 6)), np.r_[y[:1500], 1 - y[1500:]]
    first = {"classes": [0, 1]} if loss == "hinge" else {}
    whole, model = make(loss).partial_fit(X, y), make(loss)
    for rows in np.split(np.arange(2500), [1, 2, 7, 255, 256, 257, 700, 1540, 1541, 2111]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], **first)))
    np.testing.assert_array_equal(state(model), state(whole))
    assert model.progressive_loss_ == whole.progressive_loss_


def from_elsewhere(origin, model, X, y):
    """Return a model that has learned from the rows by another way than this stream."""
    match origin:
        case "fit":
            return model.fit(X, y)
        case "merge":
            return schuss.merge([clone(model).fit(X[half::2], y[half::2]) for half in (0, 1)])
    fitted = clone(model).fit(X, y)
    model.coef_, model.intercept_ = fitted.coef_, fitted.intercept_
    if hasattr(fitted, "classes_"):
        model.classes_ = fitted.classes_
    return model


@pytest.mark.parametrize("origin", ["fit", "merge", "assigned"])
@pytest.mark.parametrize(
    "params",
    [{"loss": loss} for loss in ("hinge", "log_loss", "squared_error", "quantile")]
    + [{"loss": "squared_error", "penalty": "l1", "alpha": 0.001}],
)
@pytest.mark.parametrize(("columns", "density"), [(10, 1), (100, 1), (400, 1), (2000, 0.01)])
def test_more_rows_of_the_same_kind_cost_nothing(origin, params, columns, density):
    X, y = problem_of(params["loss"], 12_000, columns, density=density)
    X = X * np.geomspace(1, 100, columns) + 100 if density == 1 else sp.csr_matrix(X)
    model = from_elsewhere(origin, make(**params), X[:3000], y[:3000])
    before = model.score(X[7000:], y[7000:])
    for rows in np.split(np.arange(3000, 7000), [1, 3, 10, 30, 100, 300, 1000, 2000]):
        assert model.partial_fit(X[rows], y[rows]).score(X[7000:], y[7000:]) > before - 0.01


@pytest.mark.parametrize(
    "params", [{"loss": "squared_error", "positive": True}, {"loss": "squared_hinge", "penalty": None}]
)
def test_more_rows_cost_nothing_where_weights_are_held_at_zero_or_not_at_all(params):
    rng = np.random.default_rng(11)
    X = np.c_[np.eye(300)[rng.zipf(1.5, 16_000) % 300], rng.normal(size=(16_000, 40))]
    y = X @ np.r_[rng.normal(size=300), 0.2 * rng.normal(size=40)] + 0.2 * rng.normal(size=16_000)
    y = y if "positive" in params else (y > np.median(y)) * 1
    model = make(**params).fit(X[:3000], y[:3000])
    before = model.score(X[4000:], y[4000:])
    for rows in np.split(np.arange(3000, 4000), [30, 150, 400]):
        assert model.partial_fit(X[rows], y[rows]).score(X[4000:], y[4000:]) > before - 0.01


@pytest.mark.parametrize("params", [{"positive": True}, {"penalty": "l1", "alpha": 1e-3}])
def test_a_weight_that_touches_zero_keeps_its_mean(params):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 300))
    y = X @ np.full(300, 0.03) + rng.normal(size=8000)
    model = SGDRegressor(random_state=0, **params).fit(X[:6000], y[:6000])
    before = model.coef_.mean()
    assert model.partial_fit(X[6000:], y[6000:]).coef_.mean() == pytest.approx(before, rel=0.1)


@forms
@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_weights_that_are_wrong_give_way(form, loss):
    X, y = problem_of(loss, 5000)
    model = from_elsewhere("assigned", make(loss), form(X[:500]), y[500:1000])
    target = make(loss).fit(X, y).score(X, y)
    assert model.partial_fit(form(X), y).score(form(X), y) > target - 0.01


@pytest.mark.parametrize("nu", [0.001, 0.01, 0.2])
@pytest.mark.parametrize("draw", ["normal", "exponential", "lognormal"])
@pytest.mark.parametrize("moves", [False, True])
def test_one_class_flags_nu_of_the_recent_rows(nu, draw, moves):
    X = 3 + getattr(np.random.default_rng(5), draw)(size=(200_000, 6))
    X[:50_000] *= 1 + 2 * moves
    flagged = SGDOneClassSVM(nu, shuffle=False).partial_fit(X[:100_000]).predict(X[100_000:]) == -1
    assert 0.6 * nu < flagged.mean() < 1.6 * nu


@pytest.mark.parametrize("width", [40, 4000])
def test_the_penalty_of_a_long_stream_does_not_hold_a_new_column_back(width):
    rng, rows = np.random.default_rng(6), 500_000
    columns = np.where(
        np.arange(rows) < rows - 2000, rng.integers(20, size=rows), rng.integers(25, size=rows)
    )
    X = sp.csr_matrix((np.ones(rows), columns, np.arange(rows + 1)), (rows, width))
    model = make("squared_error", alpha=1e-3).partial_fit(X, 3.0 * (columns >= 20) + rng.normal(size=rows))
    assert model.predict(sp.eye(width, format="csr")[20:25]) == pytest.approx(3, abs=0.6)


@forms
@pytest.mark.parametrize("loss", ["huber", "quantile", "epsilon_insensitive"])
@pytest.mark.parametrize("row", [0, 1, 5])
def test_a_robust_loss_gets_over_a_wild_first_target(form, loss, row):
    X, y = problem(4000, 5, classes=0)
    coded = np.where(np.arange(4000) == row, 999_999, y)
    assert make(loss).partial_fit(form(X), coded).score(form(X), y) > make(loss).fit(X, y).score(X, y) - 0.01


@forms
def test_classes_that_change_places_are_learned_again(form):
    X = problem(30_000, 12)[0]
    X, y = form(X), (X[:, :5].argmax(axis=1) + (np.arange(30_000) >= 20_000)) % 5
    old, new = (
        make("hinge").partial_fit(X[first:25_000], y[first:25_000]).score(X[25_000:], y[25_000:])
        for first in (0, 20_000)
    )
    assert old > new - 0.03


def test_one_class_goes_on_from_fit_at_a_small_nu():
    X = 3 + problem(100_000, 10)[0]
    model = SGDOneClassSVM(0.001, shuffle=False).fit(X[:40_000])
    for rows in np.split(X[40_000:50_000], [1, 100, 1000]):
        assert 0.0004 < np.mean(model.partial_fit(rows).predict(X[50_000:]) == -1) < 0.002


def test_a_class_weight_that_no_label_can_match_is_refused():
    X, y = problem()
    with pytest.raises(ValueError, match="class_weight"):
        SGDClassifier(class_weight={"1": 9}).partial_fit(X, y)
    with pytest.raises(ValueError, match="class_weight"):
        SGDClassifier(class_weight={1: 9}).partial_fit(X, y.astype(str))
    assert SGDClassifier(class_weight={2: 9}).partial_fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("schedule", ["auto", "constant"])
@pytest.mark.parametrize(
    "change", [{"loss": "poisson"}, {"alpha": 0.5}, {"random_state": 7}, {"learning_rate": "ftrl"}]
)
def test_a_batch_that_fails_after_set_params_changes_nothing(schedule, change):
    X, y = problem(classes=0)
    model, twin = (SGDRegressor(learning_rate=schedule, random_state=0).partial_fit(X, y) for _ in range(2))
    with pytest.raises(ValueError, match="NaN"):
        model.set_params(**change).partial_fit(np.r_[X, X * np.nan], np.ones(400))
    np.testing.assert_array_equal(model.predict(X), twin.predict(X))
    model.set_params(**twin.get_params())
    np.testing.assert_array_equal(state(model.partial_fit(X, y)), state(twin.partial_fit(X, y)))


def test_a_merged_model_keeps_none_of_the_rows():
    X, y = problem(classes=0)
    model = SGDRegressor(fit_intercept=False).partial_fit(X, y)
    merged = schuss.merge([model])
    assert X[-1].tobytes() in pickle.dumps(model)
    assert X[-1].tobytes() not in pickle.dumps(merged)
    assert_close(merged.predict(X), model.predict(X))


@forms
def test_l1_leaves_exact_zeros(form):
    X = problem(20_000, 100)[0]
    y = X[:, :5].sum(axis=1) + np.random.default_rng(1).normal(size=len(X))
    model = feed(SGDRegressor(penalty="l1", alpha=0.05, random_state=0), form(X), y, 10)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 2, 3, 4]
    assert_close(model.coef_[:5], np.full(5, 0.95), 0.05)
