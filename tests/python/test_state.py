"""A model stays whole through failures, signals, threads, forks and assignments."""

import copy
import multiprocessing
import os
import pickle
import signal
import sys
import threading

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import (
    ESTIMATORS,
    LAYOUTS,
    SCHEDULES,
    assert_close,
    feed,
    objective,
    optimum,
    problem,
    problem_for,
    state,
)
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from sklearn.exceptions import NotFittedError

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, fork or overcommit")


def wide_problem(rows=300, columns=50_000):
    rng = np.random.default_rng(0)
    return sp.random(rows, columns, 8 / columns, "csr", random_state=rng), rng.integers(3, size=rows)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("trained", ["fit", "partial_fit"])
def test_a_batch_that_fails_late_changes_nothing(schedule, trained):
    X, y = problem(classes=3)
    models = [
        getattr(SGDClassifier(learning_rate=schedule, shuffle=False, class_weight="balanced"), trained)(
            X[:50], y[:50]
        )
        for _ in range(2)
    ]
    with pytest.raises(ValueError, match="NaN"):
        models[0].partial_fit(np.r_[X, X[:1] * np.nan], np.r_[y, 0])
    np.testing.assert_array_equal(*(state(model.partial_fit(X, y)) for model in models))
    assert models[0].t_ == models[1].t_


@pytest.mark.parametrize("params", [{}, {"average": True, "penalty": "elasticnet"}, {"alpha": 9.0}])
def test_a_sparse_batch_that_blows_up_changes_nothing(params):
    X, y = wide_problem()
    models = [
        feed(SGDRegressor(learning_rate="constant", eta0=0.1, random_state=0, **params), X, y, 10)
        for _ in range(2)
    ]
    with pytest.raises(ValueError, match="diverged"):
        models[0].partial_fit(X[[0, 1] * 20] * 1e4, y[:40])
    np.testing.assert_array_equal(*(model.predict(X[:3]) for model in models))
    np.testing.assert_array_equal(*(state(model.partial_fit(X, y)) for model in models))


def test_a_warning_turned_error_keeps_the_old_model():
    model = SGDClassifier().fit(*problem())
    before = state(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.set_params(max_iter=1).fit(*problem(classes=3))
    np.testing.assert_array_equal(state(model), before)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_empty_or_weightless_batch_changes_nothing(kind):
    X, y = problem_for(kind)
    model, twin = (kind(random_state=0) for _ in range(2))
    for _ in range(2):
        model.partial_fit(X[:0], y[:0]).partial_fit(X, y, sample_weight=np.zeros(len(y)))
        assert hasattr(model, "coef_") == hasattr(twin, "coef_")
        np.testing.assert_array_equal(state(model.partial_fit(X, y)), state(twin.partial_fit(X, y)))


@posix
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_an_epoch_and_leaves_the_old_model(method, n_jobs):
    # One epoch of this takes far longer than the timer, so only an answer from within it can raise.
    X, y = np.ones((200_000, 400), np.uint8), np.arange(200_000) % 400
    model = SGDClassifier(
        "log_loss", learning_rate="adagrad", max_iter=1, tol=None, n_jobs=n_jobs
    ).partial_fit(X[:400], y[:400])
    before = state(model)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            getattr(model, method)(X, y)
    finally:
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_array_equal(state(model), before)


@posix
def test_a_signal_handler_that_uses_the_model_does_not_deadlock():
    X, y = np.ones((200_000, 400), np.uint8), np.arange(200_000) % 400
    model = SGDClassifier("log_loss", learning_rate="adagrad").partial_fit(X[:400], y[:400])
    previous = signal.signal(signal.SIGALRM, lambda *_: model.predict(X[:1]))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(ValueError, match="in the middle of partial_fit"):
            model.partial_fit(X, y)
    finally:
        signal.signal(signal.SIGALRM, previous)


@posix
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_model_too_large_for_memory_is_a_memory_error(method):
    used = 9000 * 1000
    X = sp.csr_array((np.ones(used), np.arange(used), np.arange(0, used + 1, 1000)), (9000, 2**32 - 1))
    with pytest.raises(MemoryError, match="cannot allocate"):
        getattr(SGDClassifier(), method)(X, np.arange(9000))
    unused = getattr(SGDClassifier(max_iter=1), method)(sp.csr_array((900, 2**32 - 1)), np.arange(900))
    with pytest.raises(MemoryError, match="cannot allocate"):
        _ = unused.coef_


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_predictions_from_other_threads_see_whole_models(layout, method):
    X, y = problem(3000, 40, classes=3) if layout == "dense" else wide_problem(3000)
    batches = [slice(start, start + size) for start in range(0, 2000, 100) for size in (30, 1000)]
    model, twin = (SGDClassifier(random_state=0, max_iter=2).fit(X, y) for _ in range(2))
    allowed = [
        twin.decision_function(X[:5]),
        *(getattr(twin, method)(X[rows], y[rows]).decision_function(X[:5]) for rows in batches),
    ]
    seen, done = [], threading.Event()

    def predict():
        while not done.is_set():
            seen.append(model.decision_function(X[:5]).tobytes())
            done.wait(1e-5)

    threads = [threading.Thread(target=predict) for _ in range(3)]
    for thread in threads:
        thread.start()
    for rows in batches:
        getattr(model, method)(X[rows], y[rows])
    done.set()
    for thread in threads:
        thread.join()
    assert seen
    assert set(seen) <= {scores.tobytes() for scores in allowed}


def threaded_fit():
    return state(
        SGDClassifier(n_jobs=2, max_iter=2, tol=None, random_state=0).fit(*problem(20_000, 30, classes=20))
    )


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_work_in_a_forked_child():
    expected = threaded_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(threaded_fit).get(60), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_every_joblib_backend(backend):
    X, y = problem(20_000, 30, classes=20)
    model = SGDClassifier(n_jobs=2, max_iter=2, tol=None, random_state=0)
    for fitted in joblib.Parallel(2, backend=backend)(
        joblib.delayed(copy.copy(model).fit)(X, y) for _ in range(2)
    ):
        np.testing.assert_array_equal(state(fitted), threaded_fit())


def test_training_goes_on_after_a_memory_mapped_load_sparsify_and_a_change_of_type(tmp_path):
    X, y = problem(classes=3)
    model = SGDClassifier(penalty="l1", alpha=0.05, random_state=0).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r").sparsify()
    for batch in (X.astype(np.float32), sp.csr_array(X), X):
        loaded.partial_fit(batch, y)
        model.partial_fit(batch, y)
    assert loaded.coef_.nnz == np.count_nonzero(model.coef_) < model.coef_.size
    np.testing.assert_array_equal(state(loaded.densify()), state(model))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_assigned_weights_predict_and_are_trained_on(schedule, layout):
    X, y = problem(2000, classes=3, density=0.5)
    X = LAYOUTS[layout](X + 3 * (np.arange(12) == 0))
    model = SGDClassifier(learning_rate=schedule, random_state=0).partial_fit(X, y)
    coef, intercept = np.random.default_rng(0).normal(size=(3, 12)) * 1e3, np.array([1e3, 2e3, 3e3])
    model.coef_, model.intercept_ = coef, intercept
    assert_close(model.decision_function(X), X @ coef.T + intercept)
    assert_close(
        state(model.partial_fit(X[:1], y[:1], sample_weight=[1e-6])), np.r_[coef.ravel(), intercept], 0.1
    )
    assert model.t_ == 2002


def test_hand_made_models():
    classifier, regressor, detector = SGDClassifier(), SGDRegressor(), SGDOneClassSVM()
    classifier.coef_ = regressor.coef_ = detector.coef_ = [1.0, -1.0]
    with pytest.raises(NotFittedError, match="intercept_"):
        regressor.predict([[3, 1]])
    classifier.intercept_ = regressor.intercept_ = detector.offset_ = [0.5]
    classifier.classes_ = ["no", "yes"]
    assert classifier.predict([[3, 1], [1, 3]]).tolist() == ["yes", "no"]
    assert pickle.loads(pickle.dumps(regressor)).predict([[3, 1]]).tolist() == [2.5]
    assert (detector.decision_function([[3, 1]])[0], detector.score_samples([[3, 1]])[0]) == (1.5, 2)
    assert regressor.partial_fit([[3, 1], [1, 0]], [2.5, 1.5]).predict([[3, 1]])[0] == pytest.approx(
        2.5, abs=0.05
    )


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("sparse", [False, True])
def test_an_edit_in_place_raises(sparse):
    model = SGDClassifier(penalty="l1", alpha=0.1).fit(*problem())
    zero, nonzero = np.argmin(abs(model.coef_[0])), np.argmax(abs(model.coef_[0]))
    coef = model.sparsify().coef_ if sparse else model.coef_
    for target, index in [
        (coef, (0, zero)),
        (coef, (0, nonzero)),
        (model.intercept_, 0),
        (model.classes_, 0),
    ]:
        with pytest.raises(ValueError, match="read-only"):
            target[index] = 1


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_starting_weights_are_used_and_never_written_to(kind):
    X, y = problem_for(kind, classes=2)
    coef = np.arange(12.0)
    model = kind(learning_rate="constant", eta0=1e-12, max_iter=1, tol=None).fit(X, y, coef, [3.0])
    assert_close(state(model), np.r_[coef, 3], 1e-6)
    assert_close(state(model.set_params(warm_start=True).fit(X, y)), np.r_[coef, 3], 1e-6)
    assert (coef == np.arange(12)).all()
    assert model.t_ == 201
    with pytest.raises(ValueError, match="coef_init does not match"):
        model.fit(X, y, coef[1:])


def test_warm_epochs_add_up_under_the_default_schedule():
    X, y = problem(300, 100, classes=0, noise=0.1)
    model = SGDRegressor(warm_start=True, max_iter=1, tol=None, alpha=0.1, random_state=0)
    first, *_, last = (objective(model.fit(X, y), X, y) for _ in range(20))
    assert last < 0.85 * first
    assert objective(model.set_params(max_iter=100, tol=1e-3).fit(X, y), X, y) < 1.01 * optimum(model, X, y)


@pytest.mark.parametrize("schedule", ["auto", "constant", "ftrl"])
@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 1.0},
        {"loss": "log_loss"},
        {"penalty": "l1"},
        {"eta0": 0.3},
        {"learning_rate": "pa2"},
        {"class_weight": {0: 5}},
        {"random_state": 1},
        {"fit_intercept": False},
        {"positive": True},
    ],
)
def test_set_params_between_batches_takes_effect(schedule, change):
    X, y = problem()
    changed, same = (
        SGDClassifier(learning_rate=schedule, random_state=0).partial_fit(X, y) for _ in range(2)
    )
    assert (
        abs(state(changed.set_params(**change).partial_fit(X, y)) - state(same.partial_fit(X, y))).max()
        > 1e-6
    )
    assert changed.t_ == same.t_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"early_stopping": True}, "early_stopping"),
        ({"solver": "saga"}, "saga.*partial_fit"),
        ({"alpha": -1}, "alpha"),
    ],
)
def test_set_params_between_batches_is_refused_by_name(change, message):
    X, y = problem(classes=0)
    model = SGDRegressor().partial_fit(X, y)
    before = state(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).partial_fit(X, y)
    assert_close(model.predict(X), X @ before[:-1] + before[-1])


@pytest.mark.parametrize("schedule", ["auto", "invscaling"])
def test_the_step_count_passes_two_to_the_32(schedule):
    X, y = problem(classes=0)
    model = SGDRegressor(learning_rate=schedule).partial_fit(X, y)
    model.t_ = 2**32 - 50
    assert pickle.loads(pickle.dumps(model.partial_fit(X, y))).t_ == 2**32 + 150
    assert model.score(X, y) > 0.3


@posix
def test_one_row_calls_leave_memory_flat():
    X, y = wide_problem(50)
    rows, model = [(X[[i]], y[[i]]) for i in range(50)], SGDClassifier().partial_fit(X, y)

    def resident_after(calls):
        for _ in range(calls // 50):
            for row in rows:
                model.partial_fit(*row)
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    start = resident_after(10_000)
    assert resident_after(200_000) - start < 1 << 20
