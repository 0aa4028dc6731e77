"""Prediction, and `partial_fit` on small batches."""

import time

import numpy as np

from suites.measure import Row, Shape, seconds


def per_call(call, arguments):
    """Return the mean time over the arguments, so that occasional passes over the model count."""
    start = time.perf_counter()
    for each in arguments:
        call(*each)
    return (time.perf_counter() - start) / len(arguments)


def one_row():
    """One call on a few rows, beside scikit-learn, river's `learn_one` and Vowpal Wabbit's `learn`."""
    for shape in [
        Shape(20_000, 20, 2),
        Shape(20_000, 100, 10),
        Shape(20_000, 2**10, 2, 30),
        Shape(20_000, 2**22, 2, 30),
        Shape(20_000, 130_000, 20, 129),
    ]:
        X, y = shape.data()
        models = [model.partial_fit(X[:100], y[:100], np.unique(y)) for model in shape.pair(loss="log_loss")]
        for size in (1, 32):
            batches = [
                (X[start : start + size], y[start : start + size])
                for start in range(0, min(5000 * size, len(y)), size)
            ]
            times = [
                per_call(model.partial_fit, batches[:count])
                for model, count in zip(models, (60, None), strict=True)
            ]
            yield Row(f"{shape}, partial_fit on {size}", *times)
        for method in ("predict", "predict_proba"):
            rows = [(X[row : row + 1],) for row in range(2000)]
            models[1].predict(X)
            times = [
                per_call(lambda row, model=model, method=method: getattr(model, method)(row), rows[:count])
                for model, count in zip(models, (60, None), strict=True)
            ]
            yield Row(f"{shape}, {method} on 1", *times)
    yield from online_peers()


def online_peers():
    import river.linear_model
    import vowpalwabbit

    shape = Shape(5000, 2**18, 2, 30)
    X, y = shape.data()
    rows = [(X[row : row + 1], y[row : row + 1]) for row in range(len(y))]
    ours = per_call(shape.pair(loss="log_loss")[1].partial_fit(X[:9], y[:9], [0, 1]).partial_fit, rows)
    dicts = [
        (dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)), bool(label[0]))
        for row, label in rows
    ]
    yield Row(f"{shape}, river", per_call(river.linear_model.LogisticRegression().learn_one, dicts), ours)
    lines = [
        (f"{2 * label - 1} | " + " ".join(f"{column}:{value:.4f}" for column, value in row.items()),)
        for row, label in dicts
    ]
    yield Row(
        f"{shape}, Vowpal Wabbit",
        per_call(vowpalwabbit.Workspace("--quiet --loss_function logistic").learn, lines),
        ours,
    )


def batches():
    """`partial_fit` on 10,000 rows, beside scikit-learn. "scale_free" makes no refits."""
    for shape in [
        Shape(100_000, 10, 2),
        Shape(100_000, 100, 2),
        Shape(50_000, 250, 2),
        Shape(50_000, 100, 10),
        Shape(50_000, 784, 10),
        Shape(100_000, 2**18, 2, 30),
        Shape(50_000, 130_000, 20, 129),
    ]:
        X, y = shape.data()
        calls = [
            (X[start : start + 10_000], y[start : start + 10_000], np.unique(y))
            for start in range(0, len(y), 10_000)
        ]
        models = [*shape.pair(loss="log_loss"), shape.pair(loss="log_loss", learning_rate="scale_free")[1]]
        peer, ours, steps_only = (per_call(model.partial_fit, calls) for model in models)
        yield Row(str(shape), peer, ours, f"scale_free {peer / steps_only:.2g}×")


def many_rows():
    """A million rows, beside scikit-learn."""
    for shape in [
        Shape(10**6, 20, 2),
        Shape(10**6, 100, 10),
        Shape(10**6, 100, 10, dtype="float32"),
        Shape(10**6, 47_236, 2, 30),
        Shape(10**6, 47_236, 20, 30),
    ]:
        X, y = shape.data()
        models = [model.fit(X[:2000], y[:2000]) for model in shape.pair(loss="log_loss", max_iter=2)]
        for method in ("predict", "decision_function", "predict_proba"):
            yield Row(f"{shape}, {method}", *(seconds(getattr(model, method), X) for model in models))
