"""Reads a model file as the estimator that wrote it."""

import json
from os import PathLike
from typing import Any

from schuss._core import Learner
from schuss._storage import from_json
from schuss.classifier import SGDClassifier
from schuss.cross_validation import SGDClassifierCV, SGDRegressorCV
from schuss.one_class import SGDOneClassSVM
from schuss.regressor import SGDRegressor

_BY_TASK = {kind._task: kind for kind in (SGDClassifier, SGDRegressor, SGDOneClassSVM)}
_BY_NAME = {kind.__name__: kind for kind in (*_BY_TASK.values(), SGDClassifierCV, SGDRegressorCV)}


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save`, or the Rust crate, has written.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    estimator
        A fitted estimator, which predicts and trains on exactly as the saved one would.

    Raises
    ------
    ValueError
        If the file is truncated, altered, from another program, or from a newer release.
    """
    core, text = Learner.load(path)
    notes, params = json.loads(text), json.loads(core.params)
    python = notes["python"] or {}
    try:
        classes = notes["classes"]
        if classes is not None:
            classes = from_json({"array": classes, "dtype": python.get("label_dtype")})
        if isinstance(weights := params["class_weight"], list):
            labels = range(len(weights)) if classes is None else classes.tolist()
            params["class_weight"] = dict(zip(labels, weights, strict=True))
        estimator: Any = (
            _BY_NAME[python["estimator"]] if "estimator" in python else _BY_TASK[params["task"]]
        )()
        params = {key: from_json(value) for key, value in python.get("params", {}).items()} or params
        estimator.set_params(**{key: params[key] for key in estimator.get_params() if key in params})
        for key in estimator._stored:
            if key in python.get("attributes", ()):
                setattr(estimator, key, from_json(python["attributes"][key]))
        return estimator._restore(core, python, classes, notes["feature_names"])
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as problem:
        raise ValueError(f"not a usable schuss model: its notes are malformed ({problem})") from problem
