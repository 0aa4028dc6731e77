"""The losses and the penalties, drawn from the code that trains with them."""

import matplotlib.pyplot as plt
import numpy as np
import schuss

_, (margins, errors, penalties) = plt.subplots(1, 3, figsize=(11.5, 3.8), layout="constrained")
scores = np.linspace(-3, 3, 400)
for name in ["hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron"]:
    margins.plot(scores, schuss.loss(name, 1, scores), label=name)
margins.set(xlabel="y · score", ylim=(-0.1, 9), title="Classification")
for name in ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "quantile"]:
    errors.plot(scores, schuss.loss(name, 0, scores, epsilon=0.7, quantile=0.8), label=name)
errors.set(xlabel="score − y", ylim=(-0.1, 6), title="Regression")

grid = np.array(np.meshgrid(scores / 2, scores / 2))
for color, name in enumerate(["l2", "l1", "elasticnet"]):
    cost = schuss.penalty(name, grid, l1_ratio=0.5).sum(axis=0)
    penalties.contour(*grid, cost, schuss.penalty(name, [1], l1_ratio=0.5), colors=f"C{color}")
    penalties.plot([], label=name)
penalties.set(aspect=1, title="Weights that cost as much as (1, 0)")
for axes in (margins, errors, penalties):
    axes.legend(fontsize=8)
plt.show()
