"""Seeing training: history, progress bars, callbacks and plots."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import schuss
from helpers import ESTIMATORS, assert_close, problem, problem_for, state
from schuss import SGDClassifier, SGDRegressor
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV

matplotlib.use("Agg")


class StopAfter:
    def __init__(self, epochs):
        self.epochs, self.events = epochs, []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        return fitted_estimator.n_iter_ >= self.epochs

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_history_is_ready_for_pandas(kind):
    model = kind().fit(*problem_for(kind))
    history = pd.DataFrame(model.history_)
    assert history.columns.tolist() == ["epoch", "objective", "validation_score", "step_size", "seconds"]
    assert history["epoch"].tolist() == list(range(1, model.n_iter_ + 1))
    assert history["objective"].iloc[-1] < history["objective"].iloc[0]
    assert history["validation_score"].isna().all()


def test_a_validation_set_is_scored_without_changing_the_fit():
    X, y = problem(classes=0)
    model = SGDRegressor(random_state=0).fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:])
    assert model.history_["validation_score"][-1] == pytest.approx(model.score(X[150:], y[150:]))
    assert_close(state(model), state(SGDRegressor(random_state=0).fit(X[:150], y[:150])), 0)
    with pytest.raises(ValueError, match="together"):
        model.fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="3 features"):
        model.fit(X, y, X_val=X[:, :3], y_val=y)


@pytest.mark.parametrize("stream", [False, True])
def test_verbose_shows_a_bar_that_reaches_the_end(capsys, stream):
    for verbose in (0, 1):
        model = SGDClassifier(verbose=verbose, max_iter=4, tol=None)
        model.fit_stream([problem()]) if stream else model.fit(*problem())
        shown = capsys.readouterr().err
        assert ("800/800" in shown and "epoch 4, objective" in shown) if verbose else not shown


@pytest.mark.parametrize("stream", [False, True])
def test_a_callback_sees_each_epoch_and_can_stop_the_fit(stream):
    callback = StopAfter(2)
    params = {"learning_rate": "scale_free", "random_state": 0}
    model = SGDClassifier(**params).set_callbacks(callback)
    model.fit_stream([problem()]) if stream else model.fit(*problem())
    assert callback.events == ["setup", "begin fit", *["begin epoch", "end epoch"] * 2, "end fit", "teardown"]
    assert_close(state(model), state(SGDClassifier(**params, max_iter=2).fit(*problem())), 0)


def test_the_callbacks_of_scikit_learn():
    X, y = problem()
    monitor = ScoringMonitor(scoring="accuracy")
    model = SGDClassifier().set_callbacks(monitor, ProgressBar()).fit(X, y)
    scores = [row["accuracy"] for row in monitor.get_logs().data if row["task_name"] == "epoch"]
    assert (len(scores), scores[-1]) == (model.n_iter_, model.score(X, y))
    assert (
        GridSearchCV(SGDClassifier(), {"alpha": [0.1]}, cv=2)
        .set_callbacks(ProgressBar())
        .fit(X, y)
        .best_score_
        > 0.7
    )


def test_plot_history_draws_the_curves_that_there_are():
    model = SGDClassifier(early_stopping=True).fit(*problem())
    panels = schuss.plot_history(model).axes
    assert [panel.get_title() for panel in panels] == ["objective", "validation score", "step size"]
    np.testing.assert_array_equal(panels[0].lines[0].get_ydata(), model.history_["objective"])
    assert len(schuss.plot_history(SGDClassifier().fit(*problem())).axes) == 2
    with pytest.raises(ValueError, match="no history"):
        schuss.plot_history(SGDClassifier())
