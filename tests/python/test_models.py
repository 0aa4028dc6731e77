"""Softmax, several outputs, log links, quantiles, positive weights, and the other rules and solvers."""

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from helpers import LAYOUTS, assert_close, best_pinball, feed, objective, optimum, problem
from schuss import SGDClassifier, SGDRegressor
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import linear_model, metrics

layouts = pytest.mark.parametrize("layout", LAYOUTS)
FIXED = {"max_iter": 3, "tol": None, "random_state": 0}


def raw(X):
    return X * np.geomspace(0.1, 1000, X.shape[1]) + np.arange(X.shape[1]) * 10


@layouts
@pytest.mark.parametrize(("classes", "columns"), [(2, 10), (4, 10), (3, 80), (12, 10)])
def test_multinomial_is_logistic_regression(layout, classes, columns):
    X, y = problem(6000, columns, classes)
    X, weights = LAYOUTS[layout](raw(X)), np.random.default_rng(0).uniform(0.5, 1.5, 3000)
    exact = linear_model.LogisticRegression(C=1 / 0.3, solver="newton-cholesky").fit(
        X[:3000], y[:3000], weights
    )
    model = SGDClassifier("log_loss", multi_class="multinomial", random_state=0)
    target = metrics.log_loss(y[3000:], exact.predict_proba(X[3000:]))
    assert (
        metrics.log_loss(
            y[3000:], model.fit(X[:3000], y[:3000], sample_weight=weights).predict_proba(X[3000:])
        )
        <= 1.01 * target
    )
    assert model.score(X[3000:], y[3000:]) >= exact.score(X[3000:], y[3000:]) - 0.005
    stream = feed(
        SGDClassifier("log_loss", multi_class="multinomial", random_state=0), X[:3000], y[:3000], 32
    )
    assert stream.score(X[3000:], y[3000:]) >= exact.score(X[3000:], y[3000:]) - 0.03


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_multinomial_converges_on_nearly_separable_rows(penalty):
    X, y = problem(266, 70, classes=3)
    model = SGDClassifier(
        "log_loss", multi_class="multinomial", penalty=penalty, alpha=1e-4, tol=1e-5, random_state=0
    ).fit(X, y)
    Z, l1, l2 = np.c_[X, np.ones(len(X))], 1e-4 * (penalty == "l1"), 1e-4 * (penalty == "l2")
    penalized = np.r_[np.ones(70), 0]

    def cost(parts):
        """Each weight is the difference of two parts that aren't negative, which makes L1 smooth."""
        plus, minus = parts.reshape(2, 3, -1)
        W, log_shares = plus - minus, log_softmax(Z @ (plus - minus).T, axis=1)
        slope = (np.exp(log_shares) - np.eye(3)[y]).T @ Z / len(Z) + l2 * penalized * W
        value = (
            -log_shares[np.arange(len(y)), y].mean()
            + (penalized * (l1 * (plus + minus) + l2 * W**2 / 2)).sum()
        )
        return value, np.r_[slope + l1 * penalized, l1 * penalized - slope].ravel()

    exact = minimize(
        cost, np.zeros(426), jac=True, bounds=[(0, None)] * 426, options={"ftol": 0, "gtol": 1e-10}
    )
    W = np.c_[model.coef_, model.intercept_]
    assert cost(np.maximum(np.r_[W, -W], 0).ravel())[0] == pytest.approx(exact.fun, rel=1e-3)


def test_multinomial_steps_follow_the_softmax_gradient():
    X, y = problem(50, 4, classes=10)
    Z, W = np.c_[X, np.ones(50)], np.zeros((y.max() + 1, 5))
    classes = np.unique(y)
    for x, label in zip(Z, y, strict=True):
        shares = np.exp(W[classes] @ x)
        W[classes] -= 0.1 * np.outer(shares / shares.sum() - (classes == label), x)
    model = SGDClassifier(
        "log_loss", multi_class="multinomial", penalty=None, learning_rate="constant", eta0=0.1, shuffle=False
    )
    assert_close(np.c_[model.partial_fit(X, y).coef_, model.intercept_], W[classes])


@layouts
@pytest.mark.parametrize("indicator", [np.asarray, sp.csr_array, sp.csc_matrix, lambda Y: Y > 0])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_multilabel_is_one_model_a_column(layout, indicator, method):
    X = problem(300, 8, density=0.6)[0]
    Y = (X @ np.random.default_rng(0).normal(size=(8, 11)) > 0.5) * 1
    X = LAYOUTS[layout](X)
    together = getattr(SGDClassifier("log_loss", learning_rate="constant", **FIXED), method)(X, indicator(Y))
    apart = [
        getattr(SGDClassifier("log_loss", learning_rate="constant", **FIXED), method)(X, column)
        for column in Y.T
    ]
    assert_close(together.predict_proba(X), np.transpose([model.predict_proba(X)[:, 1] for model in apart]))
    np.testing.assert_array_equal(together.predict(X), np.transpose([model.predict(X) for model in apart]))


def test_multilabel_reaches_each_optimum_by_default():
    X = raw(problem(1500, 8)[0])
    Y = np.transpose(
        [problem(1500, 8, classes=0, noise=noise)[1] > cut for noise, cut in [(0.5, 0), (1, 1), (0.7, -2)]]
    )
    model = SGDClassifier(alpha=1e-4, random_state=0).fit(X, Y)
    for y, w, b in zip(Y.T, model.coef_, model.intercept_, strict=True):
        assert objective(model, X, y, at=(w, b)) <= 1.005 * optimum(model, X, y)


@layouts
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_several_outputs_are_one_model_a_column(layout, loss, method):
    X, y = problem(300, 8, classes=0)
    Y, X = np.c_[y, 1e4 * y**2, X[:, 0] / 1e3], LAYOUTS[layout](raw(X))
    together = getattr(SGDRegressor(loss, alpha=1e-9, random_state=0), method)(X, Y)
    for output, column in enumerate(Y.T):
        assert_close(
            together.predict(X)[:, output],
            getattr(SGDRegressor(loss, alpha=1e-9, random_state=0), method)(X, column).predict(X),
        )


@layouts
@pytest.mark.parametrize(
    ("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2), ("tweedie", 2.5)]
)
@pytest.mark.parametrize("unit", [1, 1e4])
def test_log_links_reach_the_exact_deviance(layout, loss, power, unit):
    rng = np.random.default_rng(0)
    Z, signal = problem(12_000, 8, classes=0, noise=0)
    mean = np.exp(0.7 * signal - 1)
    y = unit * (rng.poisson(mean) if power < 2 else rng.gamma(2, mean / 2))
    X, weights = LAYOUTS[layout](raw(Z)), rng.uniform(0.5, 1.5, len(y))
    exact = (
        linear_model.TweedieRegressor(power=power, link="log", alpha=0, tol=1e-8)
        .fit(Z, y / unit, weights)
        .predict(Z)
        * unit
    )
    fitted = SGDRegressor(loss, power=power, alpha=1e-12, random_state=0).fit(X, y, sample_weight=weights)
    stream = feed(SGDRegressor(loss, power=power, alpha=1e-12, random_state=0), X, y, 32, weights)
    best, *found = (
        metrics.mean_tweedie_deviance(y, p, sample_weight=weights, power=power)
        for p in (exact, fitted.predict(X), stream.predict(X))
    )
    assert max(found) <= 1.01 * best


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1.0), ("gamma", 0.0)])
def test_targets_outside_a_loss_are_refused(loss, value):
    with pytest.raises(ValueError, match=f"{value} at row 1.*{loss}"):
        SGDRegressor(loss).fit([[0], [1]], [1, value])


@layouts
@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_quantile_reaches_the_exact_pinball_loss(layout, quantile):
    Z, y = problem(2000, 6, classes=0)
    X, y = raw(Z), 1e3 * np.exp(y)
    predicted = (
        SGDRegressor("quantile", quantile=quantile, penalty=None, random_state=0)
        .fit(LAYOUTS[layout](X), y)
        .predict(X)
    )
    assert metrics.mean_pinball_loss(y, predicted, alpha=quantile) <= 1.01 * best_pinball(X, y, quantile)


@layouts
@pytest.mark.parametrize("penalty", ["l2", "elasticnet", "l1"])
@pytest.mark.parametrize(
    "params", [{}, {"solver": "saga"}, {"learning_rate": "adaptive"}, {"learning_rate": "ftrl", "tol": 1e-5}]
)
def test_positive_reaches_the_objective_of_elastic_net(layout, penalty, params):
    X, y = problem(1000, 20, classes=0)
    X = X if "learning_rate" in params else raw(X)
    model = SGDRegressor(positive=True, penalty=penalty, alpha=0.02, random_state=0, **params).fit(
        LAYOUTS[layout](X), y
    )
    share = {"l2": 1e-9, "elasticnet": 0.15, "l1": 1}[penalty]
    exact = linear_model.ElasticNet(0.02, l1_ratio=share, positive=True, tol=1e-8).fit(X, y)
    assert model.coef_.min() == 0
    assert objective(model, X, y) <= 1.01 * objective(model, X, y, at=(exact.coef_, exact.intercept_))


@pytest.mark.parametrize(
    ("penalty", "l1", "l2"), [(None, 0, 0), ("l2", 0, 0.02), ("l1", 0.02, 0), ("elasticnet", 0.003, 0.017)]
)
@pytest.mark.parametrize(
    ("rule", "layout"), [("adagrad", "dense"), ("ftrl", "dense"), ("ftrl", "csr"), ("adagrad", "csr")]
)
@pytest.mark.parametrize(("classes", "columns"), [(2, 12), (3, 12), (3, 70)])
def test_adagrad_and_ftrl_equal_their_papers(penalty, l1, l2, rule, layout, classes, columns):
    # AdaGrad penalizes a sparse column only when a row stores it, so there the paper needs full rows.
    X, y = problem(200, columns, classes, density=1 if rule == "adagrad" and penalty else 0.4)
    model = SGDClassifier(
        "log_loss", learning_rate=rule, eta0=0.2, penalty=penalty, alpha=0.02, shuffle=False
    )
    model.partial_fit(LAYOUTS[layout](X), y)
    expected = getattr(reference, rule)(
        X, np.where(y == classes - 1, 1.0, -1.0), loss="log_loss", eta0=0.2, l1=l1, l2=l2
    )
    assert_close(np.r_[model.coef_[-1], model.intercept_[-1]], expected)
    np.testing.assert_array_equal(model.coef_[-1] == 0, expected[:-1] == 0)
    if (penalty, rule) == ("l1", "ftrl"):
        assert (model.coef_ == 0).any()


@pytest.mark.filterwarnings("error")
@layouts
@pytest.mark.parametrize("solver", ["sag", "saga"])
@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "squared_hinge"])
@pytest.mark.parametrize("kind", ["raw", "sparse", "heavy"])
def test_sag_and_saga_find_the_exact_optimum(layout, solver, loss, kind):
    X, y = problem(
        1000, 15, classes=0 if loss == "squared_error" else 2, density=0.2 if kind == "sparse" else 1
    )
    X = LAYOUTS[layout]({"raw": raw(X), "sparse": X, "heavy": X**3}[kind])
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    model = (SGDRegressor if loss == "squared_error" else SGDClassifier)(
        loss, solver=solver, alpha=1e-3, random_state=0
    )
    model.fit(X, y, sample_weight=weights)
    assert objective(model, X, y, weights) == pytest.approx(optimum(model, X, y, weights), rel=1e-6)


@layouts
def test_saga_finds_the_lasso(layout):
    X, y = problem(500, 40, classes=0, density=0.3)
    model = SGDRegressor(solver="saga", penalty="l1", alpha=0.03, random_state=0).fit(LAYOUTS[layout](X), y)
    exact = linear_model.Lasso(0.03, tol=1e-12).fit(X, y)
    np.testing.assert_array_equal(model.coef_ == 0, exact.coef_ == 0)
    assert objective(model, X, y) == pytest.approx(
        objective(model, X, y, at=(exact.coef_, exact.intercept_)), rel=1e-6
    )


@pytest.mark.parametrize(("solver", "epochs"), [("sag", 18), ("saga", 12)])
def test_sag_and_saga_take_few_epochs_on_rare_columns(solver, epochs):
    X, y = problem(4000, 3000, density=0.01)
    X = sp.csr_matrix(X) / 5
    exact = linear_model.LogisticRegression(C=0.25, tol=1e-10).fit(X, y)
    model = SGDClassifier("log_loss", alpha=1e-3, solver=solver, max_iter=epochs, tol=None, random_state=0)
    assert objective(model.fit(X, y), X, y) <= objective(
        model, X, y, at=(exact.coef_[0], exact.intercept_[0])
    ) * (1 + 1e-6)


def test_saga_takes_softmax():
    X, y = problem(500, 6, classes=4)
    model = SGDClassifier(
        "log_loss", multi_class="multinomial", solver="saga", alpha=0.01, random_state=0
    ).fit(X, y)
    assert_close(
        model.predict_proba(X),
        linear_model.LogisticRegression(C=0.2, tol=1e-10).fit(X, y).predict_proba(X),
        1e-3,
    )


@layouts
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"loss": "log_loss", "multi_class": "multinomial"},
        {"learning_rate": "constant", "class_weight": {"a": 1.2}},
    ],
)
def test_classes_are_added_as_they_appear(layout, params):
    X, y = problem(12_000, classes=4, noise=0.1)
    X, labels = LAYOUTS[layout](X), np.array(list("abcd"))[y]
    model = SGDClassifier(random_state=0, **params)
    for step, known in enumerate(["c", "cb", "cbd", "cbda", "cbda", "cbda"]):
        rows = np.flatnonzero(np.isin(labels, list(known)) & (np.arange(len(y)) // 2000 == step))
        model.partial_fit(X[rows], labels[rows])
        assert model.classes_.tolist() == sorted(known)
        assert model.score(X[rows], labels[rows]) > 0.8
    assert metrics.recall_score(labels, model.predict(X), average=None).min() > 0.8


def test_a_new_class_keeps_what_the_old_ones_have_learned():
    X, y = problem(classes=2)
    model = SGDClassifier(learning_rate="constant").partial_fit(X, y * 2)
    scores = model.decision_function(X)
    assert_close(
        model.partial_fit(X[:1], [1], sample_weight=[1e-9]).decision_function(X),
        np.c_[-scores, 0 * scores, scores],
        1e-5,
    )


def test_balanced_weights_in_a_stream_follow_the_running_counts():
    X, signal = problem(20_000, classes=0)
    y = (signal > 2) * 1
    stream = feed(SGDClassifier("log_loss", class_weight="balanced", random_state=0), X, y, 7)
    fitted = SGDClassifier("log_loss", class_weight="balanced", random_state=0).fit(X, y)
    scores = [
        metrics.balanced_accuracy_score(y, model.predict(X))
        for model in (stream, fitted, feed(SGDClassifier("log_loss"), X, y, 7))
    ]
    assert scores[0] >= scores[1] - 0.02 > scores[2] + 0.1
