"""Logistic regression on two iris species, from five sets of random starting weights."""

import matplotlib.pyplot as plt
import numpy as np
from schuss import SGDClassifier
from sklearn.datasets import load_iris

X, y = load_iris(return_X_y=True)
X, y = X[y > 0], y[y > 0]

_, axes = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
for seed in range(5):
    start = np.random.default_rng(seed).normal(size=5)
    model = SGDClassifier("log_loss", alpha=0.01, max_iter=12, tol=None, random_state=seed)
    model.fit(X, y, coef_init=start[:4], intercept_init=start[4:])
    axes.plot(model.history_["epoch"], model.history_["objective"], marker=".")
axes.set(xlabel="epoch", ylabel="log loss + penalty", title="Every start reaches the same model")
plt.show()
