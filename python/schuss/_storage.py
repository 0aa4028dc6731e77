"""Model files and pickles. Both hold the core's versioned bytes, with notes on the Python side."""

import json
from os import PathLike
from typing import Any, Self

import numpy as np

from schuss._core import Learner
from schuss._fitted import Fitted, FittedAttributes
from schuss._targets import Classes, of_kind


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


def _flags(fitted: Fitted) -> dict[str, Any]:
    growing = isinstance(fitted.targets, Classes) and fitted.targets.growing
    return {"single": fitted.single, "sparse": fitted.sparse, "growing": growing}


def _to_json(value: Any, name: str) -> Any:
    """Return plain values as they are, and anything else as a dict that `from_json` understands."""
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
    if name == "penalty_scale":
        return _to_json(np.asarray(value), name)
    if name in ("random_state", "cv", "scoring"):
        # A generator, a splitter or a scorer matters only to the next `fit`.
        return None
    raise ValueError(
        f"A model file cannot hold the {type(value).__name__} in {name}: use numbers or strings, or pickle."
    )


def from_json(value: Any) -> Any:
    match value:
        case list():
            return [from_json(item) for item in value]
        case {"array": items, "dtype": dtype}:
            return np.array(from_json(items), dtype)
        case {"scalar": array}:
            return from_json(array)[0]
        case {"float": text}:
            return float(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"tuple": items}:
            return tuple(from_json(items))
        case {"dict": pairs}:
            return dict(from_json(pairs))
    return value
