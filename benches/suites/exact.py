"""Default `fit` beside the exact solvers of the same objective."""

import numpy as np
import schuss
from sklearn import linear_model

from suites.measure import Row, Shape, duration, real_set, seconds

ALPHA = 1e-4


def tables():
    """Yield correlated columns, with a signal."""
    for rows, columns in [(5000, 10), (200_000, 20), (20_000, 100)]:
        X, signal = Shape(rows, columns, 0).data()
        yield f"{rows:,} × {columns}", X + 0.5 * X[:, :1], signal


def contest(case, ours, peers, X, y):
    """Time each. The note has how far above ours each peer's objective ends, as a share of it."""

    def objective(model):
        weights = model.coef_.ravel()
        targets = 2 * y - 1 if ours.loss == "log_loss" else y
        power = {"power": ours.power} if ours.loss == "tweedie" else {}
        losses = schuss.loss(ours.loss, targets, X @ weights + model.intercept_, **power)
        penalty = abs(weights).sum() if ours.penalty == "l1" else weights @ weights / 2
        return losses.mean() + ours.alpha * penalty

    own = seconds(ours.fit, X, y)
    # The first call may compile.
    times = {name: seconds(peer.fit(X, y).fit, X, y) for name, peer in peers.items()}
    note = "; ".join(
        f"{name} {duration(times[name])}, {objective(peer) / objective(ours) - 1:+.0e}"
        for name, peer in peers.items()
    )
    return Row(case, min(times.values()), own, note)


def log_links(name, X, counts):
    import glum

    for loss, power, y in [("poisson", 1, counts), ("tweedie", 1.5, counts), ("gamma", 2, counts + 1)]:
        peers = {
            "newton-cholesky": linear_model.TweedieRegressor(
                power=power, alpha=ALPHA, solver="newton-cholesky"
            ),
            "glum": glum.GeneralizedLinearRegressor(
                family=glum.TweedieDistribution(power), link="log", alpha=ALPHA, l1_ratio=0
            ),
        }
        yield contest(f"{loss}: {name}", schuss.SGDRegressor(loss, alpha=ALPHA, power=1.5), peers, X, y)


def zeros(name, X, y):
    import skglm

    for positive in (False, True):
        settings = {"alpha": 0.01, "positive": positive}
        peers = {
            "ElasticNet": linear_model.ElasticNet(l1_ratio=1, **settings),
            "skglm": skglm.Lasso(**settings),
        }
        ours = schuss.SGDRegressor(penalty="l1", **settings)
        yield contest(f"L1{', positive' * positive}: {name}", ours, peers, X, y)


def exact_peers():
    """Default `fit` beside the fastest exact solver. The note has their times and excess objectives."""
    for name, X, signal in tables():
        strength = len(X) * ALPHA
        ridge = {"Ridge": linear_model.Ridge(strength)}
        yield contest(f"least squares: {name}", schuss.SGDRegressor(alpha=ALPHA), ridge, X, signal)
        logistic = {
            solver: linear_model.LogisticRegression(C=1 / strength, solver=solver)
            for solver in ("newton-cholesky", "lbfgs")
        }
        ours = schuss.SGDClassifier("log_loss", alpha=ALPHA)
        yield contest(f"log_loss: {name}", ours, logistic, X, (signal > 0) * 1)
        yield from log_links(name, X, np.random.default_rng(0).poisson(np.exp(signal / 2)) * 1.0)
        yield from zeros(name, X, signal)
    if data := real_set("doctor_visits"):
        yield from log_links("doctor_visits", data[0], data[1] * 1.0)
        yield from zeros("doctor_visits", data[0], data[1] * 1.0)
