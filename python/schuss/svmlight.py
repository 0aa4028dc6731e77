"""Files in the svmlight, or LIBSVM, format."""

import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from schuss._core import Reader
from schuss._docs import shared
from schuss._types import Array

_MOST_LABELS = 1 << 20


@shared
def load_svmlight(
    path: str | PathLike[str], *, n_features: int | None = None, one_based: bool = False
) -> tuple[Any, Any]:
    """Read a whole svmlight file.

    Parameters
    ----------
    {file}

    Returns
    -------
    X : CSR matrix of float64
        The rows.
    y : ndarray of float64, or CSR matrix
        The label of each row; or, if any row has several or none, an indicator matrix.

    Raises
    ------
    ValueError
        For a bad line, with its number and the token.
    """
    file = SvmlightFile(path, n_features=n_features, one_based=one_based)
    entries, width, (labels, ends) = file._open().read(sys.maxsize)
    return _matrix(entries, width), _targets(
        labels, ends, _label_count(labels) if _is_multilabel(ends) else None
    )


@shared
@dataclass(frozen=True)
class SvmlightFile:
    """An svmlight file as a source of `(X, y)` batches, which can be gone through any number of times.

    All batches have the same width and the same kind of y. Iteration finds those by reading the file
    once beforehand; `fit_stream` doesn't need to.

    Parameters
    ----------
    {file}
    batch_size : int, default=10000
        The number of rows in each batch but the last.
    """

    path: str | PathLike[str]
    _: KW_ONLY
    n_features: int | None = None
    one_based: bool = False
    batch_size: int = 10_000

    def __post_init__(self) -> None:
        for name, value in [
            ("n_features", 1 if self.n_features is None else self.n_features),
            ("batch_size", self.batch_size),
        ]:
            if not isinstance(value, Integral) or not 0 < int(value) < 2**31:
                raise ValueError(
                    f"{name}={value!r} is not valid: it must be an integer from 1 to {2**31 - 1}"
                )

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        width, multilabel, extremes = 0, False, [0.0]
        for _, columns, (labels, ends) in self._tables():
            width, multilabel = max(width, columns), multilabel or _is_multilabel(ends)
            extremes = [labels.min(initial=min(extremes)), labels.max(initial=max(extremes))]
        count = _label_count(np.array(extremes)) if multilabel else None
        for entries, _, (labels, ends) in self._tables():
            yield _matrix(entries, width), _targets(labels, ends, count)

    def _open(self) -> Reader:
        return Reader(self.path, bool(self.one_based), self.n_features)

    def _tables(self) -> Iterator[tuple[tuple[Array, Array, Array], int, tuple[Array, Array]]]:
        reader = self._open()
        while len((table := reader.read(self.batch_size))[2][1]) > 1:
            yield table


def _matrix(entries: tuple[Array, Array, Array], width: int) -> Any:
    values, columns, ends = entries
    index = np.int32 if len(values) < 2**31 else np.int64
    return sp.csr_matrix((values, columns.view(np.int32), ends.astype(index)), shape=(len(ends) - 1, width))


def _is_multilabel(ends: Array) -> bool:
    return bool((np.diff(ends) != 1).any())


def _label_count(labels: Array) -> int:
    wrong = labels[(labels % 1 != 0) | (labels < 0) | (labels >= _MOST_LABELS)]
    if len(wrong):
        raise ValueError(
            f"Some rows have several labels or none, so each must be an integer "
            f"from 0 to {_MOST_LABELS - 1}, but one is {wrong[0]}."
        )
    return int(labels.max(initial=0)) + 1


def _targets(labels: Array, ends: Array, count: int | None) -> Any:
    if count is None:
        return labels
    _label_count(labels)
    indicator = _matrix((np.ones(len(labels), np.int64), labels.astype(np.uint32), ends), count)
    indicator.sum_duplicates()
    return indicator.sign()
