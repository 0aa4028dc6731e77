"""A linear one-class model after Nystroem draws the boundary of a kernel OneClassSVM."""

import matplotlib.pyplot as plt
from schuss import SGDOneClassSVM
from sklearn.datasets import make_blobs
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM

X = make_blobs(1000, centers=[[-2, -2], [2, 1]], cluster_std=[0.5, 0.8], random_state=0)[0]
models = {
    "Nystroem + SGDOneClassSVM": make_pipeline(
        Nystroem(gamma=0.5, random_state=0), SGDOneClassSVM(0.05, random_state=0)
    ),
    "OneClassSVM": OneClassSVM(gamma=0.5, nu=0.05),
}

_, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for axes, (name, model) in zip(panels, models.items(), strict=True):
    flagged = model.fit(X).predict(X) == -1
    DecisionBoundaryDisplay.from_estimator(model, X, ax=axes, plot_method="contour", levels=[0], colors="k")
    axes.scatter(*X.T, c=flagged, s=8, cmap="coolwarm")
    axes.set_title(f"{name}: {flagged.mean():.1%} flagged")
plt.show()
