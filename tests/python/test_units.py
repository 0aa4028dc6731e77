"""The default penalty, which has no units."""

from itertools import product

import numpy as np
import pytest
from helpers import LAYOUTS, VALUE_LOSSES, assert_close, feed, problem
from schuss import SGDClassifier, SGDRegressor, SGDRegressorCV
from sklearn.linear_model import LinearRegression, Ridge

layouts = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.mark.parametrize(
    ("loss", "penalty", "stream"),
    [
        *product([*VALUE_LOSSES, "quantile"], ["l2", "l1"], [False, True]),
        *product(["poisson", "gamma"], ["l2", "l1"], [False]),
        *product(["poisson", "gamma"], ["l2"], [True]),
    ],
)
def test_predictions_are_in_the_unit_of_y(loss, penalty, stream):
    X, y = problem(500, 6, classes=0)
    predictions = []
    for unit in (1, 2.0**-30, 2.0**30):
        model, target = SGDRegressor(loss, penalty=penalty, tol=1e-9, random_state=0), np.exp(y) * unit
        predictions.append((feed(model, X, target, 50) if stream else model.fit(X, target)).predict(X) / unit)
    assert_close(predictions[1], predictions[0], 1e-6)
    assert_close(predictions[2], predictions[0], 1e-6)


@layouts
@pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor])
def test_small_columns_and_small_weights_change_nothing(layout, kind):
    X, y = problem(500, 6, classes=2 if kind is SGDClassifier else 0)
    X, units, weights = X / 2, np.geomspace(1e-12, 1, 6), np.random.default_rng(0).random(500)
    plain = kind(tol=1e-8).fit(LAYOUTS[layout](X), y, sample_weight=weights)
    small = kind(tol=1e-8).fit(LAYOUTS[layout](X * units), y, sample_weight=weights / weights.sum())
    assert_close(small.coef_ * units, plain.coef_, 1e-3)


def test_the_scales_are_those_of_the_rule():
    rng = np.random.default_rng(0)
    small, large, flag, rare = rng.normal(size=(4, 2000))
    X = np.c_[5 + small / 100, 100 * large, flag > 1, (rare > 1) * rare / 50, np.full(2000, 0.3)]
    y = 300 * rng.normal(size=2000)
    model = SGDRegressor("huber").fit(X, np.where(np.arange(2000) < 10, 1e12, y))
    assert model.penalty_scale_ == pytest.approx(
        [X[:, 0].std(), 1, 1, np.sqrt(np.mean(X[rare > 1, 3] ** 2)), 1]
    )
    assert model.target_scale_ == pytest.approx(300, rel=0.1)
    assert model.epsilon_ == pytest.approx(model.target_scale_ / 10)

    stated = SGDRegressor("huber", alpha=1e-4).fit(X, y)
    assert (stated.penalty_scale_.tolist(), stated.target_scale_, stated.epsilon_) == ([1] * 5, 1, 0.1)


def test_many_columns_are_scaled_up_only_together():
    X, y = problem(300, 400)
    X = X * np.geomspace(1e-4, 0.1, 400)
    assert SGDClassifier().fit(X, y).penalty_scale_ == pytest.approx(np.minimum(1, 40 * X.std(axis=0)))


@layouts
@pytest.mark.parametrize("scale", ["standardize", [3.0, 0.1, 1.0, 20.0]])
def test_a_chosen_scale_is_a_ridge_on_divided_columns(layout, scale):
    X, y = problem(200, 4, classes=0)
    X = X * [1e-3, 1, 10, 1e4]
    units = X.std(axis=0) if scale == "standardize" else scale
    model = SGDRegressor(alpha=0.5, penalty_scale=scale).fit(LAYOUTS[layout](X), y)
    assert model.coef_ == pytest.approx(Ridge(100).fit(X / units, y).coef_ / units)


def test_a_scale_of_zero_leaves_a_column_unpenalized():
    X, y = problem(200, 3, classes=0)
    model = SGDRegressor(penalty="l1", alpha=100, penalty_scale=[1, 0, 1]).fit(X, y)
    assert model.coef_ == pytest.approx([0, LinearRegression().fit(X[:, 1:2], y).coef_[0], 0])


@pytest.mark.parametrize("scale", ["unit", [1, 2], [1, -1, 1], [1, np.nan, 1]])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="penalty_scale"):
        SGDRegressor(penalty_scale=scale).fit(*problem(20, 3, classes=0))


def test_a_search_has_no_units_unless_its_grid_is_given():
    X, y = problem(400, 5, classes=0)
    assert SGDRegressorCV().fit(X / 1e6, y).score(X / 1e6, y) > Ridge().fit(X, y).score(X, y) - 0.005
    assert_close(SGDRegressorCV(alphas=[0.1]).fit(X / 10, y).coef_, Ridge(40).fit(X / 10, y).coef_, 1e-6)
