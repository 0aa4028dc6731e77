"""Training on a real cluster of two worker processes, and merging."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import schuss
import schuss.dask
import scipy.sparse as sp
from distributed import Client, LocalCluster
from helpers import assert_close, problem, state
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor

pytestmark = pytest.mark.filterwarnings("error:Maximum number")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(
            **options, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def raw_problem(classes, in_order):
    X, y = problem(8000, 10, classes, density=0.7)
    order = np.argsort(y, kind="stable") if in_order else slice(None)
    return (X * np.geomspace(0.1, 1e4, 10) + 1e9 * (np.arange(10) == 3))[order], y[order]


@pytest.mark.parametrize(
    ("model", "classes", "in_order", "sparse"),
    [
        (SGDClassifier(), 2, False, False),
        (SGDClassifier(), 2, True, True),
        (SGDClassifier("log_loss", class_weight="balanced", penalty="elasticnet"), 3, True, False),
        (SGDRegressor(), 0, True, False),
        (SGDRegressor("huber"), 0, False, True),
    ],
)
def test_scores_as_one_machine_does(client, model, classes, in_order, sparse):
    X, y = raw_problem(classes, in_order)
    weights = np.arange(len(y)) % 3 * 1.0
    blocks = da.from_array(X, chunks=((3000, 0, 1000, 2500, 1500), 4))
    blocks = blocks.map_blocks(sp.csr_matrix) if sparse else blocks
    found = schuss.dask.fit(
        model.set_params(random_state=0), blocks, da.from_array(y, chunks=999), weights
    ).score(X, y)
    assert model.partial_fit(X[:1], y[:1]).score(X, y) == pytest.approx(found, abs=0.005)
    assert found == pytest.approx(model.fit(X, y, sample_weight=weights).score(X, y), abs=0.01)


def test_one_class(client):
    X = np.abs(problem(8000)[0]) * 50
    model = schuss.dask.fit(
        SGDOneClassSVM(0.2, random_state=0),
        da.from_array(X, chunks=(2000, -1)),
        sample_weight=np.full(8000, 9),
    )
    assert (model.predict(X) == SGDOneClassSVM(0.2, random_state=0).fit_predict(X)).mean() > 0.98


def test_frames_and_lazy_prediction(client):
    X, y = raw_problem(3, False)
    frame = pd.DataFrame(X).add_prefix("x").assign(label=np.array(list("abc"))[y])
    parts = dd.from_pandas(frame, npartitions=3)
    model = schuss.dask.fit(SGDClassifier("log_loss"), parts.drop(columns="label"), parts["label"])
    assert model.feature_names_in_.tolist() == frame.columns[:-1].tolist()
    for method in ("predict", "predict_proba"):
        lazy = schuss.dask.predict(model, parts.drop(columns="label"), method)
        assert lazy.numblocks[0] == 3
        assert pd.DataFrame(lazy.compute()).values.ravel().tolist() == pytest.approx(
            getattr(model, method)(frame.iloc[:, :-1]).ravel().tolist()
        )
    plain = SGDRegressor().fit(X, y)
    assert_close(schuss.dask.predict(plain, da.from_array(X, chunks=(3000, 4))).compute(), plain.predict(X))


def test_a_worker_that_dies_changes_nothing(client, monkeypatch):
    X, y = raw_problem(2, False)
    data = da.from_array(X, chunks=(1000, -1)), y
    expected = state(schuss.dask.fit(SGDClassifier(random_state=0), *data))
    tree_sum, calls, workers = schuss.dask._tree_sum, [], set(client.nthreads())

    def with_a_death(submit, terms):
        calls.append(None)
        if len(calls) == 5:
            client.restart_workers([max(workers, key=lambda worker: len(client.has_what()[worker]))])
        return tree_sum(submit, terms)

    monkeypatch.setattr(schuss.dask, "_tree_sum", with_a_death)
    np.testing.assert_array_equal(state(schuss.dask.fit(SGDClassifier(random_state=0), *data)), expected)
    assert set(client.nthreads()) != workers


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"eta0": 0.1}, "textbook"),
        ({"early_stopping": True}, "early_stopping"),
        ({"warm_start": True}, "warm_start"),
    ],
)
def test_what_shards_cannot_do_is_refused(client, params, message):
    X, y = problem()
    with pytest.raises(ValueError, match=message):
        schuss.dask.fit(SGDClassifier(**params), da.from_array(X), y)


def test_merge_averages_by_rows():
    X, y = problem(4000, classes=3)
    parts = [
        SGDClassifier(random_state=0).partial_fit(X[rows], y[rows])
        for rows in (slice(1000), slice(1000, None))
    ]
    merged = schuss.merge(parts)
    assert_close(state(merged), (state(parts[0]) + 3 * state(parts[1])) / 4)
    assert_close(state(schuss.merge(parts, [1, 0])), state(parts[0]))
    assert merged.partial_fit(X, y).score(X, y) > SGDClassifier().fit(X, y).score(X, y) - 0.01
    assert parts[0].t_ == 1001
    with pytest.raises(ValueError, match="classes"):
        schuss.merge([parts[0], SGDClassifier().fit(X, y + 1)])
    with pytest.raises(ValueError, match="differ in their loss"):
        schuss.merge([parts[0], SGDClassifier("log_loss").fit(X, y)])
