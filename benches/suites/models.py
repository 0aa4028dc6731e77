"""Cross-validation, softmax, labels, quantiles, SAG and SAGA."""

import numpy as np
import schuss
from sklearn import linear_model, metrics
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

from suites.measure import Row, Shape, real_set, seconds


def contest(case, peer, ours, data, judge):
    times = [seconds(model.fit, *data) for model in (peer, ours)]
    return Row(case, *times, f"{judge(ours)} against {judge(peer)}")


def models():
    """Each further model beside scikit-learn's nearest estimator. The note has our result first."""
    yield from searches()
    yield from softmax()
    yield from quantile()
    yield from exact_solvers()


def searches():
    for shape in [
        Shape(20_000, 50, 2),
        Shape(5000, 30, 5),
        Shape(100_000, 30, 0),
        Shape(30_000, 20_000, 2, 40),
    ]:
        data, ours = (
            shape.data(),
            (schuss.SGDClassifierCV if shape.classes else schuss.SGDRegressorCV)(
                alphas=[1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6], random_state=0
            ),
        )
        for name, model in zip(["scikit-learn", "schuss"], shape.pair(), strict=True):
            grid = GridSearchCV(model, {"alpha": ours.alphas})
            yield contest(
                f"CV: {shape}, GridSearchCV over {name}",
                grid,
                ours,
                data,
                lambda search: f"{search.best_score_:.4f}",
            )


def held_out(shape):
    X, y = shape.data()
    return X[::2].copy(), y[::2], X[1::2], y[1::2]


def softmax():
    for name, shape in {"fashion": Shape(40_000, 200, 10), "news20": Shape(20_000, 30_000, 20, 100)}.items():
        real = real_set(name)
        X, y, X_test, y_test = real or held_out(shape)
        if real and name == "fashion":
            X, y, X_test = X[:20_000] / 255, y[:20_000], X_test / 255

        def judge(model, X=X_test, y=y_test):
            loss = metrics.log_loss(y, model.predict_proba(X))
            return f"accuracy {model.score(X, y):.4f}, log loss {loss:.4f}"

        exact = linear_model.LogisticRegression(C=1 / (len(y) * 1e-4), max_iter=1000)
        ours = schuss.SGDClassifier("log_loss", multi_class="multinomial", random_state=0)
        yield contest(f"softmax: {name if real else shape}", exact, ours, (X, y), judge)

    real = real_set("reuters90")
    X, y, X_test, y_test = real or held_out(Shape(20_000, 30_000, 50, 80))
    Y, Y_test = (y, y_test) if real else (np.eye(50, dtype=int)[labels] for labels in (y, y_test))
    peer, ours = (
        OneVsRestClassifier(linear_model.SGDClassifier(random_state=0)),
        schuss.SGDClassifier(random_state=0),
    )
    yield contest(
        f"labels: {'reuters90' if real else 'generated'}",
        peer,
        ours,
        (X, Y),
        lambda model: f"F1 {metrics.f1_score(Y_test, model.predict(X_test), average='micro'):.3f}",
    )


def quantile():
    X, signal = Shape(20_000, 16, 0).data()
    X, y = (real_set("doctor_visits") or (X, np.random.default_rng(0).poisson(np.exp(signal / 2))))[:2]
    X, y = X[:4000], y[:4000]
    pair = (
        linear_model.QuantileRegressor(quantile=0.8, alpha=0),
        schuss.SGDRegressor("quantile", quantile=0.8, random_state=0),
    )
    yield contest(
        "quantile: pinball loss",
        *pair,
        (X, y),
        lambda model: f"{metrics.mean_pinball_loss(y, model.predict(X), alpha=0.8):.4f}",
    )


def epochs_to_gap(model, X, y, objective, best):
    """Return the model with about the fewest epochs that bring it within 1e-6 of the best objective."""
    for epochs in np.unique(np.geomspace(4, 1000, 26).astype(int)):
        if objective(model.set_params(max_iter=int(epochs)).fit(X, y)) <= best * (1 + 1e-6):
            break
    return model


def exact_solvers():
    for shape, spread in [
        (Shape(30_000, 50, 2), 1),
        (Shape(5000, 30, 2), 30),
        (Shape(30_000, 20_000, 2, 40), 1),
        (Shape(30_000, 50, 0), 1),
    ]:
        X, y = shape.data()
        X, strength = X if spread == 1 else X * np.geomspace(1, spread, shape.columns) + 3, len(y) * 1e-4

        def objective(model, X=X, y=y, classes=shape.classes):
            scores = X @ model.coef_.ravel() + model.intercept_
            losses = (
                schuss.loss("log_loss", 2 * y - 1, scores)
                if classes
                else schuss.loss("squared_error", y, scores)
            )
            return losses.mean() + 1e-4 * (model.coef_**2).sum() / 2

        for solver in ("sag", "saga"):
            ours = shape.pair(**({"loss": "log_loss"} if shape.classes else {}))[1].set_params(
                solver=solver, alpha=1e-4, tol=None
            )
            peer = (
                linear_model.LogisticRegression(C=1 / strength)
                if shape.classes
                else linear_model.Ridge(strength)
            )
            best = objective(ours.set_params(max_iter=300).fit(X, y))
            pair = (
                epochs_to_gap(model, X, y, objective, best)
                for model in (peer.set_params(solver=solver, tol=0, random_state=0), ours)
            )
            yield contest(
                f"{solver} to 1e-6: {shape}{', raw' * (spread > 1)}",
                *pair,
                (X, y),
                lambda model: f"{model.max_iter} epochs",
            )
