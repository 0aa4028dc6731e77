"""The step rules as their papers state them: one row and one weight vector at a time."""

import numpy as np
from helpers import l1_share, loss_and_slope


def textbook(
    X,
    y,
    weights,
    *,
    loss,
    learning_rate,
    penalty="l2",
    alpha=1e-4,
    eta0=0.01,
    power_t=0.5,
    average=False,
    epochs=3,
    sparse=False,
):
    """Return the weights and the intercept, and each epoch's objective."""
    r, alpha = l1_share(penalty), alpha * (penalty is not None)
    w, b, t = np.zeros(X.shape[1]), 0.0, 0
    due, received, iterates, objectives = 0.0, np.zeros_like(w), [], []
    for _ in range(epochs):
        seen = []
        for x, target, s in zip(X, y, weights, strict=True):
            t += 1
            value, slope = loss_and_slope(loss, target, w @ x + b)
            seen.append(s * value)
            eta = eta0
            if learning_rate == "optimal":
                eta = 1 / (alpha * (alpha**-0.75 + t - 1))
            elif learning_rate == "invscaling":
                eta = eta0 / t**power_t
            step = -eta * s * slope
            if learning_rate == "pa1":
                if not x.any():
                    continue
                step = -slope * min(eta0 * s, value / (x @ x))
            elif learning_rate == "pa2":
                step = -slope * value / (x @ x + 1 / (2 * eta0 * s))
            w = w * max(0, 1 - (1 - r) * eta * alpha) + step * x
            b += step * (0.01 if sparse else 1)
            due += r * eta * alpha
            for j in np.flatnonzero(x) if sparse else range(len(w)):
                before = w[j]
                if before > 0:
                    w[j] = max(0, before - (due + received[j]))
                elif before < 0:
                    w[j] = min(0, before + (due - received[j]))
                received[j] += w[j] - before
            if average and t >= average:
                iterates.append(np.r_[w, b])
        objectives.append(np.mean(seen) + alpha * ((1 - r) / 2 * w @ w + r * abs(w).sum()))
    return np.mean(iterates, axis=0) if iterates else np.r_[w, b], objectives


def adagrad(X, y, *, loss, eta0, l1=0.0, l2=0.0):
    """Duchi, Hazan and Singer (2011), composite mirror descent with a diagonal matrix."""
    X = np.c_[X, np.ones(len(X))]
    w, squares, penalized = np.zeros(X.shape[1]), np.zeros(X.shape[1]), np.r_[np.ones(X.shape[1] - 1), 0]
    for x, target in zip(X, y, strict=True):
        g = loss_and_slope(loss, target, w @ x)[1] * x
        squares += g**2
        rate = np.where(squares > 0, eta0 / (1e-10 + np.sqrt(squares)), 0)
        w = w - rate * g
        w = np.sign(w) * np.maximum(abs(w) - rate * l1 * penalized, 0) / (1 + rate * l2 * penalized)
    return w


def ftrl(X, y, *, loss, eta0, l1=0.0, l2=0.0):
    """McMahan et al. (2013), algorithm 1, with beta = 1 and lambdas that grow with the number of rows."""
    X = np.c_[X, np.ones(len(X))]
    z, n, penalized = np.zeros(X.shape[1]), np.zeros(X.shape[1]), np.r_[np.ones(X.shape[1] - 1), 0]

    def weights(t):
        lambda1, lambda2 = t * l1 * penalized, t * l2 * penalized
        return np.where(
            abs(z) <= lambda1, 0, -(z - np.sign(z) * lambda1) / ((1 + np.sqrt(n)) / eta0 + lambda2)
        )

    for t, (x, target) in enumerate(zip(X, y, strict=True)):
        w = weights(t)
        g = loss_and_slope(loss, target, w @ x)[1] * x
        z += g - (np.sqrt(n + g**2) - np.sqrt(n)) / eta0 * w
        n += g**2
    return weights(len(X))
