"""A stream sorted by label: `partial_fit` forgets the first class, while `fit_stream` mixes the rows."""

import matplotlib.pyplot as plt
import numpy as np
from schuss import SGDClassifier
from sklearn.datasets import make_classification

X, y = make_classification(42_000, n_clusters_per_class=1, random_state=0)
X_test, y_test = X[40_000:], y[40_000:]


def batches(order):
    return ((X[rows], y[rows]) for rows in np.split(order, 80))


_, axes = plt.subplots(figsize=(6.5, 3.5), layout="constrained")
by_label = np.argsort(y[:40_000])
for name, order in [("shuffled", np.arange(40_000)), ("sorted", by_label)]:
    model = SGDClassifier(random_state=0)
    axes.plot(
        [model.partial_fit(*batch).score(X_test, y_test) for batch in batches(order)],
        label=f"partial_fit, {name}",
    )
mixed = SGDClassifier(random_state=0).fit_stream(batches(by_label))
axes.axhline(mixed.score(X_test, y_test), color="k", linestyle=":", label="fit_stream, sorted")
axes.set(xlabel="batch", ylabel="test accuracy")
axes.legend()
plt.show()
