"""The kinds of y, and how each is encoded for the core."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.utils import column_or_1d

from schuss._core import factorize, look_up
from schuss._inputs import as_floats, as_rows, is_sparse
from schuss._types import Array, Input

# Up to this many labels, looking each up is faster than finding the distinct ones first.
_FEW_LABELS = 256


def as_target(y: Input) -> Any:
    """Return y as an array or a sparse matrix: of one dimension, or of two with several columns."""
    if type(y) is np.ndarray and y.ndim == 1:
        return y
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if is_sparse(y) and y.ndim == 2 and y.shape[1] > 1:
        return y
    if np.ma.is_masked(y):
        raise ValueError("y has masked values: drop those rows first.")
    y = y.toarray() if is_sparse(y) else np.asarray(y)
    return y if y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1) else column_or_1d(y, warn=True)


def _require_columns(y: Any, count: int) -> None:
    if y.shape[1:] != ((count,) if count > 1 else ()):
        raise ValueError(f"y has shape {y.shape}, but this model was trained with {count} column(s) of y.")


@dataclass(frozen=True)
class Novelty:
    """No targets: for one-class training."""

    kind = ("novelty", 1)

    def encode(self, y: Input) -> None:
        return None


@dataclass(frozen=True)
class Values:
    """One or more numbers for each row."""

    count: int

    @property
    def kind(self) -> tuple[str, int]:
        return "values", self.count

    def encode(self, y: Input) -> Array:
        if self.count == 1 and type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 1:
            flags = y.flags
            if flags.c_contiguous and flags.aligned:
                return y
        y = as_target(y)
        _require_columns(y, self.count)
        return as_floats(y, "y")


@dataclass(frozen=True)
class Labels:
    """Any of several labels for each row, as an indicator matrix."""

    count: int

    @property
    def kind(self) -> tuple[str, int]:
        return "labels", self.count

    @property
    def classes(self) -> Array:
        return np.arange(self.count)

    def encode(self, y: Input) -> Any:
        y = as_target(y)
        _require_columns(y, self.count)
        # Few labels are set, and the core visits only those that are stored.
        return as_rows(
            y if is_sparse(y) else sp.csr_array(y if y.dtype.kind in "biu" else as_floats(y, "y")),
            allow_empty=True,
        )


@dataclass(frozen=True, eq=False)
class Classes:
    """One class for each row. A stream that wasn't told its classes is `growing`."""

    classes: Array
    growing: bool = False

    def __post_init__(self) -> None:
        self.classes.flags.writeable = False

    @property
    def kind(self) -> tuple[str, int]:
        return "classes", len(self.classes)

    @cached_property
    def listed(self) -> list[Any]:
        return list(self.classes.tolist())

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.listed)}

    def encode_known(self, y: Input) -> Array | None:
        """Return the number of each label, or None if one is new."""
        y = as_target(y)
        if y.ndim != 1:
            _require_columns(y, 1)
        if y.dtype.kind in "mM":
            y = y.astype(self.classes.dtype)
        if len(y) <= _FEW_LABELS:
            return look_up(y.tolist(), self._codes)
        distinct, positions = _distinct(y)
        codes = look_up(distinct.tolist(), self._codes)
        return None if codes is None else _renumber(positions, codes)

    def encode(self, y: Input) -> Array:
        codes = self.encode_known(y)
        if codes is None:
            unknown = [label for label in find_classes(as_target(y))[0].tolist() if label not in self._codes]
            raise ValueError(
                f"y has the unknown label {unknown[0]!r}; the classes are {self.classes}. "
                "Name every class in `classes` on the first call to partial_fit, or leave it out."
            )
        return codes

    def including(self, y: Input) -> "Classes":
        """Return these classes together with those of y."""
        new = find_classes(as_target(y))[0]
        if isinstance(new.tolist()[0], str) != isinstance(self.listed[0], str):
            raise ValueError(
                f"y has labels like {new[0]!r}, but the classes so far are like {self.classes[0]!r}."
            )
        return Classes(np.union1d(self.classes, new), self.growing)

    def weights(self, class_weight: dict[Any, float]) -> Array:
        """Return the weight of each class."""
        strangers = [label for label in class_weight if label not in self._codes]
        missing = [label for label in self.listed if label not in class_weight]
        # A class that is yet to come is text if the others are, and otherwise not.
        may_come = all(isinstance(label, str) == isinstance(self.listed[0], str) for label in strangers)
        if strangers and missing and not (self.growing and may_come):
            raise ValueError(
                f"The classes, {missing}, are not in class_weight, while its keys {strangers} "
                "are not classes: key it by the labels of y."
            )
        return as_floats([class_weight.get(label, 1.0) for label in self.listed], "class_weight")


Targets: TypeAlias = Novelty | Values | Labels | Classes


def of_kind(kind: tuple[str, int], classes: Input = None, growing: bool = False) -> Targets:
    """Return the targets that the core calls `kind`."""
    name, count = kind
    if name == "classes":
        return Classes(np.arange(count) if classes is None else np.array(classes), growing)
    return Novelty() if name == "novelty" else Values(count) if name == "values" else Labels(count)


def find_classes(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes of y, and the number of each row's."""
    distinct, positions = _distinct(y)
    if distinct.dtype.kind in "fcO":
        for label in distinct.tolist():
            _check_label(label)
    try:
        classes, codes = np.unique(distinct, return_inverse=True)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in distinct.tolist()})
        raise ValueError(
            f"y mixes labels of the types {kinds}: make them all strings or all numbers."
        ) from None
    return classes, _renumber(positions, codes)


def _check_label(label: Any) -> None:
    if (
        label is None
        or type(label).__name__ == "NAType"
        or (isinstance(label, float) and not np.isfinite(label))
    ):
        raise ValueError(f"y contains {label}: drop the rows whose label is NaN, infinity or missing.")
    if isinstance(label, complex) or (isinstance(label, float) and not label.is_integer()):
        raise ValueError(
            f"Unknown label type: continuous. y contains {label}; use a regressor to predict numbers."
        )


def _distinct(y: Array) -> tuple[Array, Array]:
    """Return a short array that has each label of y, and each row's position in it."""
    if y.dtype.kind != "O":
        positions, firsts = factorize(np.ascontiguousarray(y).view(np.uint8), y.itemsize)
        return y[firsts], positions
    labels = y.tolist()
    try:
        codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    except TypeError:
        raise ValueError(
            "Unknown label type: y holds sequences. Use MultiLabelBinarizer on them first."
        ) from None
    found = look_up(labels, codes)
    assert found is not None
    return np.fromiter(codes, object, len(codes)), found


def _renumber(positions: Array, codes: Array) -> Array:
    """Replace each position by its code, in place: `take` would widen all of them to 64 bits at once."""
    codes = codes.astype(np.uint32)
    if (codes != np.arange(len(codes))).any():
        for start in range(0, len(positions), 1 << 16):
            part = positions[start : start + (1 << 16)]
            part[:] = codes.take(part)
    return positions
