"""To and from scikit-learn, ONNX and SHAP."""

import numpy as np
import pandas as pd
import pytest
import schuss
from helpers import ESTIMATORS, assert_close, problem, problem_for, state
from schuss import SGDClassifier, SGDClassifierCV, SGDOneClassSVM, SGDRegressor, SGDRegressorCV
from sklearn import linear_model

X, y = problem(classes=3)
X = np.abs(X)
AMOUNTS = np.exp(X[:, 0] - X[:, 1])
MODELS = {
    "hinge": (SGDClassifier(), y > 0),
    "log_loss": (SGDClassifier("log_loss", learning_rate="ftrl", penalty="l1"), np.array(list("abc"))[y]),
    "modified_huber": (SGDClassifier("modified_huber", average=True, alpha=0.1), y),
    "softmax": (SGDClassifier("log_loss", multi_class="multinomial"), y),
    "binary softmax": (SGDClassifier("log_loss", multi_class="multinomial"), y % 2),
    "multilabel": (SGDClassifier("log_loss"), X[:, :3] > 0.7),
    "classifier cv": (SGDClassifierCV(), y),
    "squared_error": (SGDRegressor(), AMOUNTS),
    "regressor cv": (SGDRegressorCV("huber"), AMOUNTS),
    "poisson": (SGDRegressor("poisson"), AMOUNTS),
    "tweedie outputs": (SGDRegressor("tweedie"), np.c_[AMOUNTS, 1 / AMOUNTS]),
    "quantile": (SGDRegressor("quantile"), AMOUNTS),
    "one-class": (SGDOneClassSVM(), None),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_to_sklearn_predicts_the_same(name):
    model, target = MODELS[name]
    frame = pd.DataFrame(X).add_prefix("x")
    converted = model.set_params(random_state=0).fit(frame, target).to_sklearn()
    assert type(converted).__module__.startswith("sklearn.")
    for method in ("predict", "predict_proba", "decision_function", "score_samples"):
        if hasattr(model, method):
            assert getattr(converted, method)(frame).ravel().tolist() == pytest.approx(
                getattr(model, method)(frame).ravel().tolist()
            )


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_training_goes_on_across_the_border_in_both_directions(kind):
    X, y = problem_for(kind)
    theirs = getattr(linear_model, kind.__name__)(shuffle=False, max_iter=2, tol=None).fit(X, y)
    ours = schuss.from_sklearn(theirs)
    assert_close(ours.predict(X), theirs.predict(X))
    back = ours.partial_fit(X, y).to_sklearn().partial_fit(X, y)
    assert_close(
        state(ours.partial_fit(X, y)), state(schuss.from_sklearn(theirs.partial_fit(X, y).partial_fit(X, y)))
    )
    assert_close(back.coef_, theirs.coef_)


def test_from_sklearn_refuses_anything_else():
    for model in (linear_model.SGDClassifier(), linear_model.Ridge().fit(X, y)):
        with pytest.raises(ValueError, match="needs a fitted SGD"):
            schuss.from_sklearn(model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["hinge", "log_loss", "softmax", "squared_error", "poisson", "one-class"])
def test_onnx(name):
    import onnxruntime
    from skl2onnx import to_onnx

    model, target = MODELS[name]
    # Not the training rows, some of which lie on the boundary, where float32 may tip them over.
    rows = np.abs(problem(seed=1)[0]).astype(np.float32)
    converted = (
        model.set_params(random_state=0).fit(X, target * 1 if name == "hinge" else target).to_sklearn()
    )
    graph = to_onnx(converted, rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[0]
    assert found.ravel().tolist() == pytest.approx(model.predict(rows).tolist(), abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["hinge", "softmax", "squared_error"])
def test_shap_values_add_up_to_the_scores(name):
    import shap

    model, target = MODELS[name]
    explanation = shap.LinearExplainer(model.fit(X, target), X)(X)
    assert_close(
        explanation.values.sum(axis=1) + np.squeeze(explanation.base_values),
        getattr(model, "decision_function", model.predict)(X),
    )
