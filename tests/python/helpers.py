"""Generated data, and the objective written out plainly."""

import numpy as np
import scipy.sparse as sp
from schuss import SGDClassifier, SGDOneClassSVM, SGDRegressor
from scipy.optimize import linprog, minimize

CLASS_LOSSES = ["hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron"]
VALUE_LOSSES = ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"]
ESTIMATORS = [SGDClassifier, SGDRegressor, SGDOneClassSVM]
SCHEDULES = ["auto", "constant", "optimal", "invscaling", "adaptive", "pa1", "pa2", "adagrad", "ftrl"]
LAYOUTS = {"dense": np.asarray, "csr": sp.csr_matrix}


def problem(rows=200, columns=12, classes=2, density=1.0, noise=0.5, seed=0):
    """Return X, and a y with that many classes, or real values for 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    scores = X @ rng.normal(size=(columns, max(classes, 1)))
    scores = scores / scores.std() + noise * rng.normal(size=scores.shape)
    return X, scores.argmax(axis=1) if classes else scores[:, 0]


def problem_for(kind, **options):
    X, y = problem(**{"classes": 3 if kind is SGDClassifier else 0, **options})
    return (np.abs(X) if kind is SGDOneClassSVM else X), y


def loss_and_slope(name, y, p, epsilon=0.1):
    z, d = y * p, p - y
    short, excess = np.maximum(0, 1 - z), np.maximum(0, abs(d) - epsilon)
    match name:
        case "hinge":
            return short, -y * (z <= 1)
        case "perceptron":
            return np.maximum(0, -z), -y * (z <= 0)
        case "squared_hinge":
            return short**2, -2 * y * short
        case "modified_huber":
            return np.where(z >= -1, short**2, -4 * z), -2 * y * np.minimum(short, 2)
        case "log_loss":
            return np.logaddexp(0, -z), -y * np.exp(-np.logaddexp(0, z))
        case "squared_error":
            return d**2 / 2, d
        case "huber":
            return np.where(abs(d) <= epsilon, d**2 / 2, epsilon * (abs(d) - epsilon / 2)), np.clip(
                d, -epsilon, epsilon
            )
        case "epsilon_insensitive":
            return excess, np.sign(d) * (excess > 0)
        case "squared_epsilon_insensitive":
            return excess**2, 2 * np.sign(d) * excess
    raise AssertionError(name)


def l1_share(penalty, l1_ratio=0.15):
    return {"l2": 0.0, "l1": 1.0, "elasticnet": l1_ratio, None: 0.0}[penalty]


def alpha_of(model):
    assert model.alpha is not None, "without a number for alpha, the objective is that of rescaled data"
    return model.alpha * (model.penalty is not None)


def signed(model, y):
    return np.where(y == np.max(y), 1.0, -1.0) if isinstance(model, SGDClassifier) else y


def objective(model, X, y, weights=1.0, at=None):
    """Return the objective of a single model's parameters, at its own weights or `at` others."""
    w, b = at or (model.coef_.ravel(), model.intercept_[0])
    r, alpha = l1_share(model.penalty, model.l1_ratio), alpha_of(model)
    losses = loss_and_slope(model.loss, signed(model, y), X @ w + b, model.epsilon or 0.1)[0]
    return np.mean(weights * losses) + alpha * ((1 - r) / 2 * w @ w + r * abs(w).sum())


def optimum(model, X, y, weights=1.0):
    """Return the least value of `objective` under an L2 penalty, by a general solver on whitened columns."""
    X, y = X.toarray() if sp.issparse(X) else X, signed(model, y)
    centre = X.mean(axis=0) * model.fit_intercept
    unit = np.std(y) if isinstance(model, SGDRegressor) else 1.0
    Z, alpha = (
        np.c_[X - centre, np.ones(len(X)) * model.fit_intercept],
        alpha_of(model),
    )
    ridge = np.r_[np.full(X.shape[1], alpha), 0]
    bend = 1.0 if "squared" in model.loss else 1 / unit
    stacked = np.r_[Z * np.sqrt(bend / len(Z)), np.diag(np.sqrt(ridge + 1e-300))]
    basis = np.linalg.inv(np.linalg.qr(stacked, mode="r"))
    basis[:, -1] *= model.fit_intercept
    whitened = Z @ basis

    def smoothed(v, width):
        p, w = whitened @ v, basis @ v
        # A kink is rounded off by averaging over a few shifted scores, less and less.
        shifts = width * np.linspace(-1, 1, 9)[:, None]
        losses, slopes = (
            part.mean(axis=0) for part in loss_and_slope(model.loss, y, p + shifts, model.epsilon or 0.1)
        )
        return np.mean(weights * losses) + ridge @ w**2 / 2, whitened.T @ (weights * slopes) / len(
            Z
        ) + basis.T @ (ridge * w)

    v = np.linalg.lstsq(whitened, y, rcond=None)[0]
    for width in (0.3 * unit, 0.03 * unit, 0.0):
        v = minimize(
            smoothed, v, (width,), jac=True, method="L-BFGS-B", options={"ftol": 1e-13, "gtol": 1e-12}
        ).x
    w = basis @ v
    return objective(model, X, y, weights, at=(w[:-1], w[-1] - centre @ w[:-1]))


def split_optimum(model, X, y):
    """Return the same under any penalty. A weight is split into two positive parts, so L1 is smooth."""
    centre, y, share = (
        X.mean(axis=0) * model.fit_intercept,
        signed(model, y),
        l1_share(model.penalty, model.l1_ratio),
    )
    sizes = np.sqrt(np.mean((X - centre) ** 2, axis=0)) + 1e-12
    Z, alpha = np.c_[(X - centre) / sizes, np.ones(len(X)) * model.fit_intercept], alpha_of(model)
    l1, l2 = alpha * share * np.r_[1 / sizes, 0], alpha * (1 - share) * np.r_[1 / sizes**2, 0]

    def smoothed(parts, width):
        plus, minus = parts.reshape(2, -1)
        v, shifts = plus - minus, width * np.linspace(-1, 1, 9)[:, None]
        losses, slopes = loss_and_slope(model.loss, y, Z @ v + shifts, model.epsilon or 0.1)
        gradient = Z.T @ slopes.mean(axis=0) / len(Z) + l2 * v
        return losses.mean() + l1 @ (plus + minus) + l2 @ v**2 / 2, np.r_[l1 + gradient, l1 - gradient]

    parts = np.zeros(2 * Z.shape[1])
    for width in np.array([0.3, 0.03, 0]) * y.std():
        bounds, options = [(0, None)] * len(parts), {"ftol": 1e-13, "gtol": 1e-12, "maxfun": 700}
        parts = minimize(smoothed, parts, (width,), jac=True, bounds=bounds, options=options).x
    v = np.subtract(*parts.reshape(2, -1))
    w = v[:-1] / sizes
    return objective(model, X, y, at=(w, v[-1] * model.fit_intercept - centre @ w))


def best_pinball(X, y, quantile):
    """Return the least mean pinball loss of an unpenalized model, from the dual linear program."""
    Z = np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.ones(len(X))]
    return -linprog(-y, A_eq=Z.T, b_eq=np.zeros(Z.shape[1]), bounds=(quantile - 1, quantile)).fun / len(y)


def state(model):
    """Return what a fitted model predicts with, as one array."""
    return np.r_[
        model.coef_.ravel(), model.offset_ if isinstance(model, SGDOneClassSVM) else model.intercept_
    ]


def feed(model, X, y, size, weights=None):
    """Train on the rows in batches of `size`."""
    extra = {"classes": np.unique(y)} if isinstance(model, SGDClassifier) else {}
    for start in range(0, X.shape[0], size):
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], sample_weight=None if weights is None else weights[rows], **extra)
    return model


def assert_close(found, expected, tolerance=1e-9):
    """Compare relative to the largest entry."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
