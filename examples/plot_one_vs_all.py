"""One model for each iris species against the rest, and the regions where each wins."""

import matplotlib.pyplot as plt
import numpy as np
from schuss import SGDClassifier
from sklearn.datasets import load_iris

iris = load_iris()
X = iris.data[:, :2]
model = SGDClassifier("log_loss", alpha=1e-3, random_state=0).fit(X, iris.target)

_, axes = plt.subplots(figsize=(5.5, 4), layout="constrained")
lengths, widths = np.meshgrid(np.linspace(4, 8.2, 300), np.linspace(1.8, 4.6, 300))
scores = model.decision_function(np.c_[lengths.ravel(), widths.ravel()]).reshape(300, 300, 3)
axes.contourf(
    lengths, widths, scores.argmax(axis=2), [-0.5, 0.5, 1.5, 2.5], colors=["C0", "C1", "C2"], alpha=0.15
)
for label, name in enumerate(iris.target_names):
    axes.scatter(*X[iris.target == label].T, s=15, label=name)
    axes.contour(lengths, widths, scores[..., label], [0], colors=f"C{label}", linestyles="--")
axes.set(
    xlabel=iris.feature_names[0], ylabel=iris.feature_names[1], title="Dashed: one species against the rest"
)
axes.legend()
plt.show()
