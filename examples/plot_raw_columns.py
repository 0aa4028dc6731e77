"""Regression on raw columns: the gap to the exact optimum against time, beside scikit-learn."""

import time

import matplotlib.pyplot as plt
import numpy as np
import schuss
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

rng = np.random.default_rng(0)
hidden = 0.4 * rng.normal(size=(50_000, 30)) + rng.normal(size=(50_000, 1))
X = hidden * np.geomspace(1, 1e6, 30) + np.geomspace(1, 1.7e9, 30)
y = hidden @ rng.normal(size=30) + rng.normal(size=len(X))
standardized = StandardScaler().fit_transform(X)
best = np.mean((linear_model.LinearRegression().fit(standardized, y).predict(standardized) - y) ** 2)

_, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
# On the raw columns scikit-learn's error is off any chart.
for name, library, rows in [
    ("schuss, raw columns", schuss, X),
    ("scikit-learn, standardized", linear_model, standardized),
]:
    curve = []
    for epochs in (1, 2, 4, 8, 16, 32):
        start = time.perf_counter()
        model = library.SGDRegressor(penalty=None, max_iter=epochs, tol=None, random_state=0).fit(rows, y)
        curve.append(
            (time.perf_counter() - start, max(np.mean((model.predict(rows) - y) ** 2) / best - 1, 1e-9))
        )
    axes.loglog(*np.transpose(curve), marker="o", label=name)
axes.set(xlabel="seconds, for 1 to 32 passes", ylabel="objective / optimum − 1")
axes.legend()
plt.show()
