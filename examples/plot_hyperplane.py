"""The separating hyperplane of a linear support vector machine, and its margin."""

import matplotlib.pyplot as plt
from schuss import SGDClassifier
from sklearn.datasets import make_blobs
from sklearn.inspection import DecisionBoundaryDisplay

X, y = make_blobs(80, centers=[[0, 0], [3, 2.5]], cluster_std=0.6, random_state=1)
model = SGDClassifier(alpha=0.01, random_state=0).fit(X, y)

_, axes = plt.subplots(figsize=(5, 4), layout="constrained")
DecisionBoundaryDisplay.from_estimator(
    model, X, ax=axes, plot_method="contour", levels=[-1, 0, 1], colors="k", linestyles=["--", "-", "--"]
)
axes.scatter(*X.T, c=y, cmap="coolwarm", edgecolors="k")
axes.set_title("Scores of −1, 0 and +1")
plt.show()
