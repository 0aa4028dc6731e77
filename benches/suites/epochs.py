"""`fit` under the textbook schedules, for a fixed number of epochs."""

import multiprocessing
from pathlib import Path

import numpy as np
import schuss
import scipy.sparse as sp
from sklearn.datasets import load_iris

from suites.measure import Row, Shape, seconds

CORE = [
    Shape(1_000_000, 16, 2),
    Shape(500_000, 54, 2),
    Shape(60_000, 784, 2),
    Shape(200_000, 54, 7),
    Shape(30_000, 784, 10),
    Shape(300_000, 47_236, 2, 63),
    Shape(500_000, 2**20, 2, 36),
    Shape(100_000, 47_236, 20, 63),
    Shape(15_000, 130_000, 20, 129),
]
OTHERS = [
    Shape(1_000_000, 8, 0),
    Shape(20_000, 8, 2),
    Shape(200_000, 100, 0, dtype="float32"),
    Shape(200_000, 100, 1),
    Shape(20_000, 2000, 2, dtype="float32"),
    Shape(300_000, 30, 3, dtype="float32"),
    Shape(50_000, 300, 5),
    Shape(50_000, 40, 26, dtype="float32"),
    Shape(10_000, 300, 100),
    Shape(1_000_000, 10_000, 0, 10),
    Shape(200_000, 100_000, 1, 50, "float32"),
    Shape(40_000, 2**22, 2, 300),
    Shape(200_000, 2**18, 4, 30, "float32"),
    Shape(20_000, 20_000, 100, 40),
]


def five_epochs(shape, **params):
    return shape.pair(
        **{"learning_rate": "optimal" if shape.classes else "invscaling", "max_iter": 5, "tol": None} | params
    )


def race(case, models, *data, **keywords):
    return Row(case, *(seconds(model.fit, *data, **keywords) for model in models))


def equal_epochs():
    """Five epochs of `fit` on one thread, beside scikit-learn."""
    for shape in CORE + OTHERS:
        data = shape.data()
        for loss in ["hinge", "log_loss"] if shape.classes > 1 else [None]:
            row = race(
                f"{shape}{f', {loss}' if loss else ''}",
                five_epochs(shape, **({"loss": loss} if loss else {})),
                *data,
            )
            yield row._replace(note="core" * (shape in CORE))


def options():
    """The same with each option, beside scikit-learn."""
    choices = {
        "l1": {"penalty": "l1"},
        "elasticnet": {"penalty": "elasticnet"},
        "averaging": {"average": True},
        "weights": {},
        "early stopping": {"early_stopping": True},
        "pa1": {"learning_rate": "pa1", "eta0": 1.0},
    }
    for shape in [
        Shape(300_000, 54, 2),
        Shape(20_000, 200, 10),
        Shape(200_000, 47_236, 2, 63),
        Shape(30_000, 47_236, 10, 63),
    ]:
        X, y = shape.data()
        for name, params in choices.items():
            weights = 0.5 + np.arange(len(y)) % 2 if name == "weights" else None
            yield race(f"{shape}, {name}", five_epochs(shape, **params), X, y, sample_weight=weights)


def inputs():
    """The same from other kinds of input, and a default `fit` on iris, beside scikit-learn."""
    import pandas as pd
    import polars as pl

    shape = Shape(300_000, 54, 2)
    X, y = shape.data()
    forms = {
        "pandas": (pd.DataFrame(X), pd.Series(y)),
        "polars": (pl.DataFrame(X), pl.Series(y)),
        "Fortran order": (np.asfortranarray(X), y),
        "uint8": ((X * 20 + 128).astype(np.uint8), y),
        "string labels": (X, np.array(["ham", "spam"], object)[y]),
    }
    for name, data in forms.items():
        yield race(f"{shape}, {name}", five_epochs(shape), *data)
    yield race("iris, defaults", shape.pair(), *load_iris(return_X_y=True))


def bandwidth():
    """Five epochs on wide rows, beside reading X five times in order (`X @ w`)."""
    for shape in [Shape(60_000, 784, 2), Shape(25_000, 2000, 2)]:
        X, y = shape.data()
        yield Row(str(shape), 5 * seconds(X.dot, X[0]), seconds(five_epochs(shape)[1].fit, X, y))


def scaling():
    """Ten times the work, beside ten runs of the small problem: below 1× it grows faster than the work."""
    small = Shape(100_000, 50, 8)
    unit = seconds(five_epochs(small)[1].fit, *small.data())
    for field in ("rows", "columns", "classes"):
        large = small._replace(**{field: 10 * getattr(small, field)})
        yield Row(str(large), 10 * unit, seconds(five_epochs(large)[1].fit, *large.data()))


def _time_and_bytes(train, X, y):
    def status(field):
        return next(
            int(line.split()[1])
            for line in Path("/proc/self/status").read_text().splitlines()
            if field in line
        )

    Path("/proc/self/clear_refs").write_text("5")
    before, time = status("VmRSS"), seconds(train, X, y, budget=0)
    return time, 1024 * (status("VmHWM") - before)


def _fit_and_weigh(shape, side):
    model, (X, y) = shape.pair(max_iter=3, tol=None)[side], shape.data()
    time, peak = _time_and_bytes(model.fit(X[:1000], y[:1000]).fit, X, y)
    return time, peak / shape.rows


def _hashed_fit(bits, method):
    X, y = Shape(50_000, 30_000, 5, 30).data()
    columns = np.sort(np.random.default_rng(0).choice(2**bits, 30_000, replace=False))
    X = sp.csr_matrix((X.data, columns[X.indices], X.indptr), (len(y), 2**bits))
    return _time_and_bytes(getattr(schuss.SGDClassifier(random_state=0), method), X, y)


def hashed():
    """Five classes on 30,000 of very many columns, beside the same on 32,768 (Linux only)."""
    for method in ("fit", "partial_fit"):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            narrow, *others = pool.starmap(_hashed_fit, [(bits, method) for bits in (15, 20, 24)], 1)
        for bits, (time, peak) in zip((20, 24), others, strict=True):
            note = f"{peak / 1e6:.0f} MB, against {narrow[1] / 1e6:.0f}"
            yield Row(f"{method}, 2^{bits} columns", narrow[0], time, note)


def memory():
    """Three default epochs beside scikit-learn's, with the peak memory beyond the data (Linux only)."""
    for shape in [
        Shape(5_000_000, 8, 2),
        Shape(5_000_000, 8, 5),
        Shape(5_000_000, 1000, 0, 10),
        Shape(5_000_000, 8, 1),
    ]:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            (peer, peer_bytes), (ours, our_bytes) = pool.starmap(_fit_and_weigh, [(shape, 0), (shape, 1)], 1)
        yield Row(str(shape), peer, ours, f"{our_bytes:.0f} bytes a row, against {peer_bytes:.0f}")
