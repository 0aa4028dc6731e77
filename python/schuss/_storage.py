"""Model files and pickles. Both hold the core's versioned bytes, with notes on the Python side."""

import json
from os import PathLike
from typing import Any, Self

import numpy as np

from schuss._core import Learner
from schuss._fitted import Fitted, FittedAttributes
from schuss._targets import Classes, of_kind
from schuss._types import Array

_ESTIMATORS = {"classification": "SGDClassifier", "regression": "SGDRegressor", "one_class": "SGDOneClassSVM"}


class Storable(FittedAttributes):
    """Saving and pickling."""

    # Further fitted attributes to keep in a file.
    _stored: tuple[str, ...] = ()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file that `schuss.load` and the Rust crate can read.

        The file is replaced atomically, holds no pickle, and has all that training needs to resume.

        Parameters
        ----------
        path : str or path-like
            Where to write.
        """
        fitted = self._model()
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("schuss."))
        params = {key: _to_json(value, key) for key, value in self.get_params(deep=False).items()}  # type: ignore[attr-defined]
        attributes = {key: _to_json(vars(self)[key], key) for key in self._stored if key in vars(self)}
        python = {**_flags(fitted), "estimator": name, "params": params, "attributes": attributes}
        classes = None
        if isinstance(fitted.targets, Classes):
            labels = _to_json(fitted.targets.classes, "classes_")
            classes, python["label_dtype"] = labels["array"], labels["dtype"]
        names = None if fitted.feature_names is None else fitted.feature_names.tolist()
        fitted.core.save(path, json.dumps({"classes": classes, "feature_names": names, "python": python}))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        fitted = state.pop("_fitted", None)
        if fitted is not None:
            # Labels are left to pickle, which takes types that a model file refuses.
            classes = fitted.targets.classes if isinstance(fitted.targets, Classes) else None
            model = fitted.core.to_bytes(json.dumps({"python": _flags(fitted)}))
            state["_model_file"] = model, classes, fitted.feature_names
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_model_file" in state:
            model, classes, names = vars(self).pop("_model_file")
            core, notes = Learner.from_bytes(model)
            self._restore(core, json.loads(notes)["python"], classes, names)

    def _restore(self, core: Learner, flags: dict[str, Any], classes: Any, names: Any) -> Self:
        targets = of_kind(core.kind, classes, flags.get("growing", False))
        names = None if names is None else np.array(names, object)
        self._fitted = Fitted(core, targets, names, flags.get("single", False), flags.get("sparse", False))
        return self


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
    import schuss

    core, text = Learner.load(path)
    notes, settings = json.loads(text), json.loads(core.params)
    python = notes["python"] or {}
    try:
        classes = notes["classes"]
        if classes is not None:
            classes = _from_json({"array": classes, "dtype": python.get("label_dtype")})
        kind = getattr(schuss, python.get("estimator", _ESTIMATORS[settings["task"]]))
        if not (isinstance(kind, type) and issubclass(kind, Storable)):
            raise TypeError(f"{kind} is no estimator")
        estimator: Any = kind()
        stored = {key: _from_json(value) for key, value in python.get("params", {}).items()}
        params = stored or _python_params(settings, classes)
        estimator.set_params(**{key: params[key] for key in estimator.get_params() if key in params})
        for key in estimator._stored:
            if key in python.get("attributes", ()):
                setattr(estimator, key, _from_json(python["attributes"][key]))
        return estimator._restore(core, python, classes, notes["feature_names"])
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as problem:
        raise ValueError(f"not a usable schuss model: its notes are malformed ({problem})") from problem


def _flags(fitted: Fitted) -> dict[str, Any]:
    growing = isinstance(fitted.targets, Classes) and fitted.targets.growing
    return {"single": fitted.single, "sparse": fitted.sparse, "growing": growing}


def _python_params(settings: dict[str, Any], classes: Array | None) -> dict[str, Any]:
    """Spell the crate's parameters as the estimators do."""
    loss, penalty, class_weight = settings["loss"], settings["penalty"], settings["class_weight"]
    params = {**settings, **loss, **penalty, "loss": loss["name"], "nu": settings["alpha"]}
    params["penalty"] = None if penalty["name"] == "none" else penalty["name"]
    params["average"] = settings["average"] or False
    if loss["name"] == "softmax":
        params |= {"loss": "log_loss", "multi_class": "multinomial"}
    if isinstance(class_weight, dict):
        labels = range(len(class_weight["given"])) if classes is None else classes.tolist()
        params["class_weight"] = dict(zip(labels, class_weight["given"], strict=True))
    elif class_weight == "uniform":
        params["class_weight"] = None
    return params


def _to_json(value: Any, name: str) -> Any:
    """Return plain values as they are, and anything else as a dict that `_from_json` understands."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": _to_json(np.array([value]), name)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray):
        items = value.view(np.int64) if value.dtype.kind in "mM" else value
        return {"array": _to_json(items.tolist(), name), "dtype": value.dtype.str}
    if isinstance(value, list):
        return [_to_json(item, name) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _to_json(list(value), name)}
    if isinstance(value, dict):
        return {"dict": [_to_json([key, item], name) for key, item in value.items()]}
    if name in ("random_state", "cv", "scoring"):
        # A generator, a splitter or a scorer matters only to the next `fit`.
        return None
    raise ValueError(
        f"A model file cannot hold the {type(value).__name__} in {name}: use numbers or strings, or pickle."
    )


def _from_json(value: Any) -> Any:
    match value:
        case list():
            return [_from_json(item) for item in value]
        case {"array": items, "dtype": dtype}:
            return np.array(_from_json(items), dtype)
        case {"scalar": array}:
            return _from_json(array)[0]
        case {"float": text}:
            return float(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"tuple": items}:
            return tuple(_from_json(items))
        case {"dict": pairs}:
            return dict(_from_json(pairs))
    return value
