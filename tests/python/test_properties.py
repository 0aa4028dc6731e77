"""Seeded properties over arbitrary data and parameters."""

import copy
import pickle

import numpy as np
import pytest
import schuss
import scipy.sparse as sp
from helpers import (
    CLASS_LOSSES,
    ESTIMATORS,
    SCHEDULES,
    VALUE_LOSSES,
    assert_close,
    feed,
    problem,
    problem_for,
    state,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor

pytestmark = pytest.mark.filterwarnings("ignore")
seeded = settings(
    max_examples=300, deadline=None, derandomize=True, database=None, phases=["explicit", "generate"]
)


@st.composite
def trainings(draw, schedules=SCHEDULES):
    """Draw an estimator with valid parameters, and tame data for it."""
    kind, schedule = draw(st.sampled_from(ESTIMATORS)), draw(st.sampled_from(schedules))
    params = {
        "learning_rate": schedule,
        "fit_intercept": draw(st.booleans()),
        "max_iter": 3,
        "random_state": 0,
    }
    if kind is SGDOneClassSVM:
        params["learning_rate"] = "constant" if schedule.startswith("pa") else schedule
    else:
        params |= {
            "penalty": draw(st.sampled_from(["l2", "l1", "elasticnet", None])),
            "positive": draw(st.booleans()),
        }
        params["alpha"] = 0.5 if schedule == "optimal" else 0.01
        losses = CLASS_LOSSES if kind is SGDClassifier else VALUE_LOSSES
        margin = "hinge" if kind is SGDClassifier else "epsilon_insensitive"
        params["loss"] = margin if schedule.startswith("pa") else draw(st.sampled_from(losses))
        if params["loss"] == "log_loss":
            params["multi_class"] = draw(st.sampled_from(["ovr", "multinomial"]))
    if kind is SGDClassifier:
        params["class_weight"] = draw(st.sampled_from([None, "balanced"]))
    if schedule not in ("auto", "adagrad", "ftrl"):
        params["average"] = draw(st.sampled_from([False, True, 40]))
    columns, classes = (
        draw(st.sampled_from([3, 9, 70, 1200])),
        draw(st.sampled_from([2, 3, 11])) * (kind is SGDClassifier),
    )
    X, y = problem_for(
        kind,
        rows=150,
        columns=columns,
        classes=classes,
        density=min(0.9, 4 / columns),
        seed=draw(st.integers(0, 99)),
    )
    X[:, 0] += draw(st.sampled_from([0, 8]))
    weights = draw(st.sampled_from([None, np.arange(150) % 3 / 2]))
    return kind(**params), X / 10, y, weights


@seeded
@given(trainings(), st.booleans(), st.sampled_from([1, 7, 64]))
def test_any_cut_into_batches_equals_one_call(training, sparse, size):
    model, X, y, weights = training
    X = sp.csr_matrix(X) if sparse else X
    whole, cut = (
        feed(copy.copy(model).set_params(shuffle=False), X, y, rows, weights) for rows in (len(y), size)
    )
    np.testing.assert_array_equal(state(cut), state(whole))


@seeded
@given(trainings(["constant", "optimal", "invscaling", "pa1", "pa2"]))
def test_dense_equals_sparse_without_intercept_or_l1(training):
    model, X, y, weights = training
    if not isinstance(model, SGDOneClassSVM):
        model.set_params(penalty="l2", loss=model.loss.replace("perceptron", "hinge"))
    model.set_params(fit_intercept=False, tol=None)
    assert_close(
        *(state(copy.copy(model).fit(rows, y, sample_weight=weights)) for rows in (X, sp.csr_array(X)))
    )


@seeded
@given(
    trainings(),
    st.booleans(),
    st.sampled_from(["fit", "partial_fit"]),
    st.sampled_from(["pickle", "deepcopy", "file"]),
)
def test_storing_in_mid_stream_changes_nothing(tmp_path_factory, training, sparse, first, way):
    model, X, y, weights = training
    X = sp.csr_matrix(X) if sparse else X
    getattr(model.set_params(random_state=None), first)(X, y, sample_weight=weights)
    if way == "file":
        model.save(path := tmp_path_factory.getbasetemp() / "model")
        stored = schuss.load(path)
    else:
        stored = copy.deepcopy(model) if way == "deepcopy" else pickle.loads(pickle.dumps(model))
    assert stored.get_params() == model.get_params()
    np.testing.assert_array_equal(stored.predict(X), model.predict(X))
    np.testing.assert_array_equal(*(state(feed(each, X, y, 40, weights)) for each in (stored, model)))


@seeded
@given(trainings(), st.booleans())
def test_small_predictions_between_batches_use_the_current_weights(training, sparse):
    model, X, y, _ = training
    X = sp.csr_matrix(X) if sparse else X
    feed(model, X, y, 50)
    found = model.predict(X[:2]) if isinstance(model, SGDRegressor) else model.decision_function(X[:2])
    intercept = -model.offset_ if isinstance(model, SGDOneClassSVM) else model.intercept_
    np.testing.assert_allclose(found.ravel(), (X[:2] @ model.coef_.T + intercept).ravel(), atol=1e-12)


@pytest.mark.parametrize("schedule", ["auto", "optimal", "adagrad"])
@pytest.mark.parametrize("layout", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize("multi_class", ["ovr", "multinomial"])
def test_any_n_jobs_gives_the_same_bits(schedule, layout, multi_class):
    X, y = problem(6000, 20 if layout == "narrow" else 200, classes=19, density=0.3)
    X = sp.csr_array(X) if layout == "sparse" else X
    params = {
        "learning_rate": schedule,
        "multi_class": multi_class,
        "max_iter": 8,
        "tol": 0.01,
        "n_iter_no_change": 1,
        "random_state": 0,
    }
    states = [
        state(SGDClassifier("log_loss", n_jobs=n_jobs, **params).fit(X, y).partial_fit(X, y))
        for n_jobs in (None, 2, 3, -1)
    ]
    assert all(np.array_equal(other, states[0]) for other in states)


@seeded
@given(trainings(), st.booleans())
def test_every_simd_level_gives_the_same_model(training, sparse):
    model, X, y, weights = training
    if getattr(model, "loss", "") == "perceptron" or isinstance(model, SGDOneClassSVM):
        # A score of exactly 0 is at their kink, where rounding decides; an intercept and full rows avoid it.
        X, model.fit_intercept = X + np.random.default_rng(0).random(X.shape) / 100, True
    states = []
    for level in schuss.simd_levels()[::-1]:
        schuss.set_simd_level(level)
        states.append(
            state(
                copy.copy(model)
                .set_params(tol=None)
                .fit(sp.csr_array(X) if sparse else X, y, sample_weight=weights)
            )
        )
    for other in states[1:]:
        assert_close(other, states[0], 1e-7)


def any_data(elements):
    shapes = st.tuples(st.integers(2, 40), st.integers(1, 5))
    return shapes.flatmap(
        lambda shape: st.tuples(
            *(arrays(float, size, elements=elements) for size in (shape, shape[0], shape[0]))
        )
    )


@settings(seeded, max_examples=1500)
@given(
    any_data(st.floats(-1e100, 1e100) | st.floats(-10, 10)),
    st.sampled_from([*CLASS_LOSSES, *VALUE_LOSSES, "quantile", "poisson", "gamma", "tweedie", "one-class"]),
    st.sampled_from(["l2", "l1", None]),
    st.tuples(*[st.booleans()] * 4),
)
def test_no_finite_input_makes_the_default_diverge(data, loss, penalty, switches):
    (X, y, weights), (sparse, stream, intercept, weighted) = data, switches
    params = {"fit_intercept": intercept, "random_state": 0, "max_iter": 50}
    if loss == "one-class":
        model = SGDOneClassSVM(**params)
    elif loss in CLASS_LOSSES:
        model, y = SGDClassifier(loss, penalty=penalty, **params), np.r_[0, 1, y[2:] > 0]
    else:
        model = SGDRegressor(loss, penalty=penalty, **params)
        y = np.maximum(abs(y), 1e-100) if loss in ("poisson", "gamma", "tweedie") else y
    X, weights = sp.csr_matrix(X) if sparse else X, np.clip(abs(weights), 1e-10, 1e10) if weighted else None
    feed(model, X, y, 3, weights) if stream else model.fit(X, y, sample_weight=weights)
    assert np.isfinite(state(model)).all()


anything = (
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from([*SCHEDULES, *VALUE_LOSSES, "l1", "saga", "poisson", "balanced"])
)


@settings(seeded, max_examples=1000)
@given(
    st.sampled_from(ESTIMATORS),
    any_data(st.floats() | st.floats(-10, 10)),
    st.sampled_from(SCHEDULES),
    st.data(),
)
def test_anything_gives_a_finite_model_or_a_value_error(kind, data, schedule, source):
    X, y, weights = data
    names = sorted(set(kind().get_params()) - {"verbose"})
    params = {"max_iter": 5, "learning_rate": schedule} | source.draw(
        st.dictionaries(st.sampled_from(names), anything, max_size=2)
    )
    model, method = kind(**params), source.draw(st.sampled_from(["fit", "partial_fit"]))
    try:
        getattr(model, method)(
            X,
            y > 0 if kind is SGDClassifier else y,
            sample_weight=source.draw(st.sampled_from([None, abs(weights)])),
        )
    except ValueError:
        assert not hasattr(model, "coef_")
    else:
        assert np.isfinite(state(model)).all()
