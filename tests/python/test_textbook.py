"""The textbook schedules, against scikit-learn where it is right and a plain reference where it isn't."""

import itertools

import numpy as np
import pytest
import reference
from helpers import (
    CLASS_LOSSES,
    ESTIMATORS,
    LAYOUTS,
    VALUE_LOSSES,
    assert_close,
    feed,
    problem,
    problem_for,
    state,
)
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from sklearn import linear_model
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning

PENALTIES = ["l2", "l1", "elasticnet", None]
FIXED = {"shuffle": False, "tol": None, "max_iter": 3}
layouts = pytest.mark.parametrize("layout", LAYOUTS)


def assert_agrees(kind, X, y, weights=None, **params):
    ours = kind(**FIXED, **params).fit(X, y, sample_weight=weights)
    theirs = getattr(linear_model, kind.__name__)(**FIXED, **params).fit(X, y, sample_weight=weights)
    assert_close(
        state(ours),
        np.r_[theirs.coef_.ravel(), theirs.offset_ if kind is SGDOneClassSVM else theirs.intercept_],
    )
    assert (ours.t_, ours.n_iter_, ours.coef_.shape) == (theirs.t_, theirs.n_iter_, theirs.coef_.shape)
    return ours, theirs


@layouts
@pytest.mark.parametrize("loss", CLASS_LOSSES + VALUE_LOSSES)
@pytest.mark.parametrize(("columns", "classes"), [(5, 2), (300, 2), (12, 3), (70, 3), (130, 11)])
def test_classifier_agrees_with_scikit_learn(layout, loss, columns, classes):
    X, y = problem(90, columns, classes, density=0.6)
    X = LAYOUTS[layout](X / np.sqrt(columns))
    for penalty, schedule in itertools.product(PENALTIES, ["constant", "optimal", "invscaling", "adaptive"]):
        # At this alpha the first steps of `optimal` don't overshoot, so rounding isn't amplified.
        assert_agrees(
            SGDClassifier,
            X,
            y,
            loss=loss,
            penalty=penalty,
            learning_rate=schedule,
            alpha=0.5 if schedule == "optimal" else 0.01,
        )


@layouts
@pytest.mark.parametrize("loss", VALUE_LOSSES)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_weighted_regressor_agrees_with_scikit_learn(layout, loss, penalty):
    X, y = problem(classes=0, density=0.6)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    for schedule, intercept in itertools.product(["constant", "invscaling", "adaptive"], [True, False]):
        params = {"loss": loss, "penalty": penalty, "learning_rate": schedule, "fit_intercept": intercept}
        assert_agrees(SGDRegressor, LAYOUTS[layout](X), y, weights, alpha=0.02, **params)


@layouts
@pytest.mark.parametrize("average", [False, True, 150])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_averaging_and_one_class_agree_with_scikit_learn(layout, average, kind):
    X, y = problem_for(kind, density=0.6)
    for schedule in ["constant", "invscaling"] + ["optimal"] * (kind is not SGDRegressor):
        ours, theirs = assert_agrees(kind, LAYOUTS[layout](X), y, learning_rate=schedule, average=average)
        assert_close(ours.predict(X), theirs.predict(X))


@layouts
@pytest.mark.parametrize("schedule", ["pa1", "pa2"])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_passive_aggressive_agrees_with_scikit_learn(layout, schedule, penalty):
    for kind, loss in [(SGDClassifier, "hinge"), (SGDRegressor, "epsilon_insensitive")]:
        X, y = problem_for(kind, density=0.3)
        assert not X.any(axis=1).all()
        assert_agrees(
            kind, LAYOUTS[layout](X), y, loss=loss, penalty=penalty, learning_rate=schedule, eta0=0.1
        )


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_agree_with_scikit_learn(loss, classes):
    X, y = problem(classes=classes)
    ours, theirs = assert_agrees(SGDClassifier, X, y, loss=loss, learning_rate="constant")
    assert_close(ours.predict_proba(X), theirs.predict_proba(X))
    assert_close(np.exp(ours.predict_log_proba(X)), theirs.predict_proba(X))
    assert_close(ours.decision_function(X), theirs.decision_function(X))


@layouts
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("average", [False, True, 77])
@pytest.mark.parametrize(
    ("schedule", "alpha"), [("constant", 0.05), ("constant", 12.0), ("pa1", 0.05), ("pa2", 0.05)]
)
def test_weights_and_objectives_match_the_reference(layout, penalty, average, schedule, alpha):
    X, y = problem(60, 6, classes=0, density=0.5)
    weights = np.random.default_rng(0).choice([0.5, 3.0], len(y))
    params = {
        "loss": "epsilon_insensitive",
        "learning_rate": schedule,
        "eta0": 0.1,
        "penalty": penalty,
        "alpha": alpha,
        "average": average,
    }
    model = SGDRegressor(**FIXED, **params).fit(LAYOUTS[layout](X), y, sample_weight=weights)
    expected, objectives = reference.textbook(X, y, weights, sparse=layout == "csr", **params)
    assert_close(state(model), expected)
    if schedule == "constant":
        assert_close(model.history_["objective"], objectives)


@pytest.mark.parametrize("average", [False, True])
def test_a_long_run_of_rescales_matches_the_reference(average):
    X, y = problem(1500, 5, classes=0)
    params = {
        "loss": "squared_error",
        "learning_rate": "constant",
        "eta0": 0.01,
        "alpha": 1.0,
        "average": average,
    }
    assert_close(
        state(SGDRegressor(**FIXED, **params).fit(X, y)),
        reference.textbook(X, y, np.ones(len(y)), **params)[0],
    )


def test_the_two_point_examples():
    X, y = [[0, 0], [1, 1]], [0, 1]
    params = {"learning_rate": "optimal", "max_iter": 5, "random_state": 0}
    hinge = SGDClassifier(**params).fit(X, y)
    assert hinge.coef_.round(2).tolist() == [[9.91, 9.91]]
    assert hinge.intercept_[0] == pytest.approx(-9.98, abs=0.02)
    assert hinge.decision_function([[2, 2]])[0] == pytest.approx(29.66, abs=0.02)
    assert SGDClassifier("log_loss", **params).fit(X, y).predict_proba([[1, 1]])[0, 1] > 0.99


@pytest.mark.parametrize("tuning", [{"eta0": 0.02}, {"power_t": 0.3}, {"average": True}])
@pytest.mark.parametrize(
    ("kind", "schedule"), list(zip(ESTIMATORS, ["optimal", "invscaling", "optimal"], strict=True))
)
def test_a_tuned_script_keeps_its_schedule(tuning, kind, schedule):
    assert assert_agrees(kind, *problem_for(kind), **tuning)[0].learning_rate_ == schedule


@layouts
def test_each_model_stops_on_its_own_objective(layout):
    X, y = problem(150, 6, classes=3, density=0.7)
    params = {"loss": "log_loss", "learning_rate": "constant", "eta0": 0.05, "alpha": 0.01}
    model = SGDClassifier(shuffle=False, n_iter_no_change=2, **params).fit(LAYOUTS[layout](X), y)
    stops = []
    for label in range(3):
        data = X, np.where(y == label, 1.0, -1.0), np.ones(len(y))
        gains = -np.diff(reference.textbook(*data, epochs=model.n_iter_, sparse=layout == "csr", **params)[1])
        stops.append(
            next(epoch + 3 for epoch in range(len(gains) - 1) if (gains[epoch : epoch + 2] < 1e-3).all())
        )
        expected = reference.textbook(*data, epochs=stops[-1], sparse=layout == "csr", **params)[0]
        assert_close(np.r_[model.coef_[label], model.intercept_[label]], expected)
    assert model.n_iter_ == max(stops)


def test_adaptive_divides_its_step_until_it_is_tiny():
    model = SGDRegressor(learning_rate="adaptive", random_state=0).fit(*problem(classes=0))
    assert_close(np.unique(model.history_["step_size"])[::-1], 0.01 / 5.0 ** np.arange(7))


def test_adaptive_slows_down_in_a_stream():
    X, y = problem(40_000, classes=0)
    best = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y, rcond=None)[0]
    errors = [
        abs(state(feed(SGDRegressor(learning_rate=rate, eta0=0.05, random_state=0), X, y, 100)) - best).max()
        for rate in ("adaptive", "constant")
    ]
    assert errors[0] < errors[1] / 2


def test_a_model_that_stops_before_averaging_keeps_its_last_weights():
    X, y = problem(classes=3)
    late, plain = (
        SGDClassifier(learning_rate="optimal", average=average, random_state=0).fit(X, y)
        for average in (10**9, False)
    )
    assert_close(state(late), state(plain))


@pytest.mark.parametrize("schedule", ["auto", "constant"])
@pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor])
def test_early_stopping_keeps_the_epoch_with_the_best_score(kind, schedule):
    X, y = problem_for(kind, rows=400, columns=40, noise=1.5)
    weights = np.random.default_rng(0).uniform(0, 2, 200)
    extra = {"average": True, "alpha": 0.5} if schedule == "constant" else {}
    model = kind(learning_rate=schedule, early_stopping=True, random_state=0, **extra)
    model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:], sample_weight_val=weights)
    scores = model.history_["validation_score"]
    assert model.score(X[200:], y[200:], weights) == pytest.approx(scores.max(), abs=1e-12)
    assert (scores < np.maximum.accumulate(np.r_[-np.inf, scores[:-1]]) + 1e-3)[-5:].all()
    assert len(scores) == model.n_iter_ < 1000


def test_early_stopping_holds_out_rows_of_every_class_and_counts_them():
    X, y = load_iris(return_X_y=True)
    model = SGDClassifier(early_stopping=True, random_state=0).fit(X, y, sample_weight=np.arange(150) % 5 > 0)
    assert model.t_ == model.n_iter_ * 120 + 1
    assert_close(model.history_["validation_score"] * 12, np.round(model.history_["validation_score"] * 12))
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("schedule", ["auto", "optimal"])
@pytest.mark.parametrize("kind", [SGDClassifier, SGDOneClassSVM])
def test_rows_of_weight_zero_are_absent(kind, schedule):
    X, y = problem_for(kind)
    kept = np.arange(len(y)) % 3 > 0
    with_zeros = kind(learning_rate=schedule, random_state=0).fit(X, y, sample_weight=kept)
    without = kind(learning_rate=schedule, random_state=0).fit(X[kept], y[kept])
    assert (with_zeros.n_iter_, with_zeros.t_) == (without.n_iter_, without.t_)
    assert_close(state(with_zeros), state(without), 1e-12)


@pytest.mark.parametrize("schedule", ["auto", "optimal"])
def test_class_weights_are_row_weights(schedule):
    X, y = problem(classes=3)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    balanced = weights.sum() / (3 * np.bincount(y, weights))
    for class_weight, factors in [({0: 4.0, 2: 0.5}, np.array([4, 1, 0.5])), ("balanced", balanced)]:
        by_class = SGDClassifier(learning_rate=schedule, class_weight=class_weight, **FIXED).fit(
            X, y, sample_weight=weights
        )
        by_row = SGDClassifier(learning_rate=schedule, **FIXED).fit(X, y, sample_weight=weights * factors[y])
        assert_close(state(by_class), state(by_row))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("schedule", ["auto", "optimal"])
def test_one_class_ignores_the_unit_of_the_weights(method, schedule):
    X = problem_for(SGDOneClassSVM)[0]
    heavy, plain = (
        getattr(SGDOneClassSVM(learning_rate=schedule, **FIXED), method)(X, sample_weight=weight)
        for weight in (10.0, None)
    )
    assert_close(state(heavy), state(plain))


def test_probabilities_of_very_low_scores_keep_their_order():
    model = SGDClassifier("log_loss")
    model.coef_, model.intercept_ = np.zeros((3, 1)), [-900, -800, -1000]
    assert_close(model.predict_proba([[0]]), [[0, 1, 0]])
    assert_close(model.predict_log_proba([[0]]), [[-100, 0, -200]])
    assert_close(model.set_params(loss="log_loss").predict_proba([[0]]).sum(), 1)


def test_float32_keeps_a_tiny_shrink():
    X, y = np.zeros((50_000, 1), np.float32), np.zeros(50_000)
    model = SGDRegressor(learning_rate="constant", eta0=1e-4, max_iter=4, tol=None).fit(X, y, coef_init=[1.0])
    assert model.coef_[0] == pytest.approx((1 - 1e-8) ** 200_000, rel=1e-6)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_blow_up_is_an_error_that_names_the_cure(method):
    model = SGDRegressor(learning_rate="invscaling", random_state=0)
    with pytest.raises(ValueError, match=r"diverged.*standardize X"):
        getattr(model, method)(*load_diabetes(return_X_y=True, scaled=False))
    assert not hasattr(model, "coef_")


def test_ending_worse_than_the_start_is_a_warning():
    X, y = problem(noise=3)
    with pytest.warns(ConvergenceWarning, match="worse objective"):
        SGDClassifier(learning_rate="optimal", max_iter=2, tol=None, random_state=0).fit(X * 100, y)


def test_reaching_max_iter_is_a_warning():
    with pytest.warns(ConvergenceWarning, match="Maximum number of iterations"):
        assert SGDClassifier(max_iter=3).fit(*problem()).n_iter_ == 3


def test_a_seed_gives_a_new_order_in_each_call():
    X, y = problem(classes=0)
    # With steps this large, the weights depend on the last few rows alone.
    models = [SGDRegressor(learning_rate="constant", eta0=0.5, alpha=1.0, random_state=0) for _ in range(2)]
    states = [[state(model.partial_fit(X / 4, y)) for _ in range(2)] for model in models]
    np.testing.assert_array_equal(states[0], states[1])
    assert abs(states[0][0] - states[0][1]).max() > 0.01
