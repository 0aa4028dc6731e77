"""Data, timing and tables."""

import importlib
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import schuss
import scipy.sparse as sp
from sklearn import linear_model


def duration(value):
    unit, name = next(
        ((unit, name) for unit, name in [(1, "s"), (1e-3, "ms")] if value >= unit), (1e-6, "µs")
    )
    return f"{value / unit:.3g} {name}"


class Row(NamedTuple):
    case: str
    peer: float
    ours: float
    note: str = ""
    show: Callable[[float], str] = duration


class Shape(NamedTuple):
    """0 classes is regression, and 1 is one-class. 0 entries a row is dense."""

    rows: int
    columns: int
    classes: int
    entries: int = 0
    dtype: str = "float64"

    def __str__(self):
        layout = f"CSR {self.entries}/row" if self.entries else "dense"
        task = {0: "regression", 1: "one-class"}.get(self.classes, f"{self.classes} classes")
        return f"{layout} {self.rows:,} × {self.columns:,}{' f32' * (self.dtype == 'float32')}, {task}"

    def data(self):
        """Return normal columns, or sparse rows of norm near 1 with skewed columns; and noisy targets."""
        rng = np.random.default_rng(0)
        if self.entries:
            ends = np.r_[0, np.maximum(rng.poisson(self.entries, self.rows), 1).cumsum()]
            columns = rng.permutation(self.columns)[(self.columns * rng.random(ends[-1]) ** 3).astype(int)]
            X = sp.csr_matrix(
                (rng.random(ends[-1]) * (3 / self.entries) ** 0.5, columns, ends), self[:2], self.dtype
            )
            X.sum_duplicates()
        else:
            X = rng.standard_normal(self[:2], self.dtype)
        scores = X @ rng.standard_normal((self.columns, self.classes if self.classes > 2 else 1), self.dtype)
        scores = (scores - scores.mean(axis=0)) / scores.std(axis=0) + 0.3 * rng.standard_normal(scores.shape)
        y = (
            scores.argmax(axis=1)
            if self.classes > 2
            else (scores[:, 0] > 0) * 1
            if self.classes
            else scores[:, 0]
        )
        return (abs(X) if self.classes == 1 else X), y

    def pair(self, **params):
        """Return scikit-learn's estimator for this task and ours, with the same parameters."""
        name = {0: "SGDRegressor", 1: "SGDOneClassSVM"}.get(self.classes, "SGDClassifier")
        return [getattr(module, name)(random_state=0, **params) for module in (linear_model, schuss)]


def seconds(call, *arguments, budget=0.4, **keywords):
    """Return the shortest time of as many calls as fit in the budget; at least one."""
    best, deadline = np.inf, time.perf_counter() + budget
    while best == np.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        call(*arguments, **keywords)
        best = min(best, time.perf_counter() - start)
    return best


def real_set(name):
    """Return a set from the folder given as --data, or None without one."""
    try:
        return importlib.import_module("real_data").load(name)
    except ModuleNotFoundError:
        return None


def print_table(rows):
    print("| case | peer | schuss | ratio | note |\n|---|--:|--:|--:|---|")
    done = []
    for row in rows:
        done.append(row)
        cells = row.case, row.show(row.peer), row.show(row.ours), f"{row.peer / row.ours:.3g}×", row.note
        print(f"| {' | '.join(cells)} |", flush=True)
    if done:
        ratios = np.array([row.peer / row.ours for row in done])
        print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.3g}×, lowest {ratios.min():.3g}×.")
    return done


def chart(rows, path):
    import matplotlib.pyplot as plt

    rows = sorted(rows, key=lambda row: row.peer / row.ours)
    figure, axes = plt.subplots(figsize=(9, 0.22 * len(rows) + 1), layout="constrained")
    bars = axes.barh([row.case for row in rows], [row.peer / row.ours for row in rows])
    axes.bar_label(bars, fmt="%.1f×", padding=2, fontsize=8)
    axes.tick_params(labelsize=8)
    axes.set(xlabel="times faster than scikit-learn, at equal epochs", ymargin=0.01, xmargin=0.07)
    figure.savefig(path, dpi=90)
