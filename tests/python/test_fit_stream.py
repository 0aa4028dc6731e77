"""`fit_stream`: any source, any order, in flat memory."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import ESTIMATORS, LAYOUTS, assert_close, problem, problem_for, state
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor, SvmlightFile, load_svmlight
from sklearn.datasets import dump_svmlight_file

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# More than is trained on in memory.
MANY = 150_000


def batches(*arrays, size=7000):
    return (
        tuple(array[start : start + size] for array in arrays) for start in range(0, arrays[0].shape[0], size)
    )


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_small_source_gives_what_fit_gives(kind, layout):
    X, y = problem_for(kind, density=0.5)
    X, weights = LAYOUTS[layout](X), np.arange(len(y)) % 3
    assert_close(
        state(kind(random_state=0).fit_stream(batches(X, y, weights, size=33))),
        state(kind(random_state=0).fit(X, y, sample_weight=weights)),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"class_weight": "balanced"},
        {"class_weight": {"b": 3}, "early_stopping": True},
        {"learning_rate": "adaptive"},
    ],
)
def test_a_large_source_sorted_by_label(layout, params):
    X, y = problem(MANY, 16, classes=3)
    order = np.argsort(-y, kind="stable")
    X, y = (
        LAYOUTS[layout](X[order] * (1 if "learning_rate" in params else np.geomspace(1, 1e4, 16))),
        np.array(list("abc"))[y[order]],
    )
    streamed = SGDClassifier(random_state=0, **params).fit_stream(batches(X, y))
    assert streamed.classes_.tolist() == ["a", "b", "c"]
    assert streamed.t_ == streamed.n_iter_ * MANY + 1
    # Early stopping goes by the weighted score, and leaves the plain one to chance.
    weights = np.where(y == "b", 3, 1) if "early_stopping" in params else None
    fitted = SGDClassifier(random_state=0, **params).fit(X, y)
    assert streamed.score(X, y, weights) >= fitted.score(X, y, weights) - 0.005


def test_a_large_source_is_validated_on_all_the_rows_held_out():
    X, y = problem(MANY, 16, classes=0)
    # A linear model fits the first rows far better than the rest.
    y[20_000:] += 3 * np.random.default_rng(1).normal(size=MANY - 20_000)
    model = SGDRegressor(early_stopping=True, validation_fraction=0.9, random_state=0).fit_stream(
        batches(X, y)
    )
    assert model.history_["validation_score"].max() == pytest.approx(model.score(X, y), abs=0.002)


def test_large_regression_one_class_and_labels():
    X, y = problem(MANY, 16, classes=0)
    X, y = np.abs(X[np.argsort(y)]) + X[np.argsort(y)] / 2, np.sort(y)
    for model, Y in [
        (SGDRegressor(), np.c_[y, -y]),
        (SGDRegressor("poisson"), np.exp(y / 3)),
        (SGDClassifier(), np.c_[y > 0, y > 1]),
    ]:
        assert model.fit_stream(batches(X, Y)).score(X, Y) == pytest.approx(
            model.fit(X, Y).score(X, Y), abs=0.005
        )
    assert (SGDOneClassSVM(0.1).fit_stream(batches(X, y)).predict(X) == -1).mean() == pytest.approx(
        0.1, abs=0.005
    )
    with pytest.raises(ValueError, match="poisson"):
        SGDRegressor("poisson").fit_stream(batches(X, y))


@pytest.mark.parametrize("targets", ["classes", "labels", "values", "none"])
def test_a_file_gives_what_its_contents_give(tmp_path, targets):
    X, y = problem(500, classes=0 if targets == "values" else 3, density=0.4)
    X, y = np.abs(X), X[:, :4] > 0.5 if targets == "labels" else 2 * y - 1
    dump_svmlight_file(X + np.eye(12)[0], y, path := str(tmp_path / "rows"), multilabel=targets == "labels")
    kind = {"values": SGDRegressor, "none": SGDOneClassSVM}.get(targets, SGDClassifier)
    expected = kind(random_state=0).fit(*load_svmlight(path))
    for source in (SvmlightFile(path), iter(SvmlightFile(path, batch_size=77))):
        streamed = kind(random_state=0).fit_stream(source)
        assert_close(state(streamed), state(expected))
        np.testing.assert_array_equal(getattr(streamed, "classes_", 0), getattr(expected, "classes_", 0))


def test_frames_mixed_layouts_and_warm_starts():
    X, y = problem()
    frame = pd.DataFrame(X).add_prefix("x")
    assert SGDClassifier().fit_stream(batches(frame, y, size=50)).feature_names_in_[1] == "x1"
    with pytest.raises(ValueError, match="feature names"):
        SGDClassifier().fit_stream([(frame, y), (frame.iloc[:, ::-1], y)])
    mixed = SGDClassifier(random_state=0).fit_stream(
        [(X[:0], y[:0]), (X[:99], y[:99]), (sp.csr_array(X[99:]), y[99:])]
    )
    before = state(mixed)
    assert_close(before, state(SGDClassifier(random_state=0).fit(X, y)))
    assert_close(
        state(mixed.set_params(warm_start=True, learning_rate="constant", eta0=1e-12).fit_stream([(X, y)])),
        before,
        1e-6,
    )


def open_files():
    return len(os.listdir("/proc/self/fd"))


@linux
@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failing_source_leaves_the_model_and_no_cache(tmp_path, failure):
    def source():
        yield problem(5000)
        raise failure

    model = SGDClassifier().fit(*problem())
    before, files = state(model), open_files()
    with pytest.raises(failure):
        model.fit_stream(source(), cache_dir=tmp_path)
    assert (open_files(), list(tmp_path.iterdir())) == (files, [])
    np.testing.assert_array_equal(state(model), before)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no rows"),
        ("rows.txt", "SvmlightFile"),
        ([problem(), problem(columns=5)], "5 features"),
        ([problem(classes=0)], "continuous"),
    ],
)
def test_bad_sources_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        SGDClassifier().fit_stream(source)


def run(script):
    prelude = """
import resource, numpy as np, schuss
X = np.random.default_rng(0).normal(size=(5000, 50))
batch = X, X[:, 0] > 0
"""
    return subprocess.run(
        [sys.executable, "-c", prelude + script], capture_output=True, text=True, check=False
    )


@linux
def test_a_full_disk_is_a_clear_error():
    result = run("""
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
schuss.SGDClassifier().fit_stream([batch] * 9)
""")
    assert "OSError" in result.stderr
    assert "Free space there, or choose another directory" in result.stderr


@linux
def test_memory_is_flat_in_the_size_of_the_source():
    script = """
for count in (25, 250):
    schuss.SGDClassifier(max_iter=2, tol=None).fit_stream([batch] * count)
    print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    small, large = map(int, run(script).stdout.split())
    assert large - small < 30_000  # kB, for 450,000 kB more of rows
