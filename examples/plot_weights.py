"""Weights move the boundary: by row on the left, and by class on the right."""

import matplotlib.pyplot as plt
import numpy as np
from schuss import SGDClassifier
from sklearn.datasets import make_blobs
from sklearn.inspection import DecisionBoundaryDisplay

X, y = make_blobs([200, 25], centers=[[0, 0], [2, 2]], random_state=0)
weights = np.where((y == 1) & (X[:, 0] < 1.5), 20, 1)
plain = SGDClassifier(alpha=0.01, random_state=0).fit(X, y)
weighted = {
    "Dashed: large points weigh 20": (
        SGDClassifier(alpha=0.01, random_state=0).fit(X, y, sample_weight=weights),
        10 + 5 * weights,
    ),
    'Dashed: class_weight="balanced"': (
        SGDClassifier(alpha=0.01, class_weight="balanced", random_state=0).fit(X, y),
        15,
    ),
}

_, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for axes, (title, (model, sizes)) in zip(panels, weighted.items(), strict=True):
    for each, style in [(plain, "-"), (model, "--")]:
        DecisionBoundaryDisplay.from_estimator(
            each, X, ax=axes, plot_method="contour", levels=[0], colors="k", linestyles=style
        )
    axes.scatter(*X.T, c=y, s=sizes, cmap="coolwarm")
    axes.set_title(title)
plt.show()
