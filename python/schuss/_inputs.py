"""Brings X and the weights into a form that the core reads in place, converting at most once."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from schuss._core import is_readable
from schuss._types import Array, Floats, Input

# Values converted at a time: few enough that changing their order happens in cache.
_CHUNK = 1 << 16
_CHUNK_OF_FRAME = 1 << 19


def is_sparse(value: Input) -> bool:
    return sp.issparse(value)


def as_rows(X: Input, *, allow_empty: bool = False) -> Any:
    """Return X as a C-contiguous array or a CSR matrix. The core checks its values and structure."""
    if is_readable(X, 0):
        return X
    if is_sparse(X):
        X = _sparse_rows(X)
    elif _is_frame(X, "pandas") or _is_frame(X, "polars"):
        X = _frame_rows(X)
    else:
        X = _array_rows(X)
    for axis, what in enumerate(["sample(s)", "feature(s)"]):
        if X.shape[axis] == 0 and not (allow_empty and axis == 0):
            raise ValueError(f"Found array with 0 {what} (shape={X.shape}) while a minimum of 1 is required.")
    return X


def _is_frame(X: Input, library: str) -> bool:
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def _storage(dtype: np.dtype[Any]) -> type:
    if dtype.kind == "f" and dtype.itemsize == 4:
        return np.float32
    return np.uint8 if dtype.kind in "bu" and dtype.itemsize == 1 else np.float64


def _array_rows(X: Input) -> Array:
    if np.ma.is_masked(X):
        raise ValueError("X has masked values: fill or drop them first.")
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError(f"X has dtype {X.dtype}: convert dates and durations to numbers first.")
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        checks = {"ensure_all_finite": False, "ensure_min_samples": 0, "ensure_min_features": 0}
        X = check_array(X, dtype=[np.float64, np.float32], input_name="X", **checks)
    array = np.asarray(X)
    if array.flags.c_contiguous:
        return np.require(array, _storage(array.dtype), ["C", "A"])
    return _in_chunks(array.shape, _storage(array.dtype), _CHUNK, lambda rows: array[rows])


def _in_chunks(shape: tuple[int, ...], dtype: type, values: int, read: Callable[[slice], Array]) -> Array:
    rows: Array = np.empty(shape, dtype)
    step = max(values // max(shape[1], 1), 64)
    for start in range(0, shape[0], step):
        rows[start : start + step] = read(slice(start, start + step))
    return rows


def _frame_rows(frame: Any) -> Any:
    is_pandas = _is_frame(frame, "pandas")
    dtypes = set(frame.dtypes)
    if (
        is_pandas
        and dtypes
        and all(isinstance(d, sys.modules["pandas"].SparseDtype) and d.fill_value == 0 for d in dtypes)
    ):
        return _sparse_rows(frame.sparse.to_coo())
    dtype = np.float32 if {str(d).lower() for d in dtypes} == {"float32"} else np.float64

    def read(part: Any) -> Array:
        if any(
            d.kind in "mMc" if is_pandas else not (d.is_numeric() or str(d) == "Boolean")
            for d in set(part.dtypes)
        ):
            raise TypeError("it is not numeric")
        plain = not is_pandas or all(isinstance(d, np.dtype) and d.kind != "O" for d in dtypes)
        values = np.asarray(part.to_numpy() if plain else part.to_numpy(dtype, na_value=np.nan), dtype)
        if not np.isfinite(values).all():
            raise ValueError("it contains NaN, a missing value or infinity")
        return values

    indexer = frame.iloc if is_pandas else frame
    try:
        return _in_chunks(frame.shape, dtype, _CHUNK_OF_FRAME, lambda rows: read(indexer[rows]))
    except (TypeError, ValueError):
        for position, (name, kind) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
            try:
                read(indexer[:, [position]])
            except (TypeError, ValueError) as problem:
                raise ValueError(
                    f"Column {name!r} of X, of type {kind}, cannot be used: {problem}. "
                    "Encode or impute it, or drop it."
                ) from None
        raise


def _sparse_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D input, but X is sparse with shape {X.shape}: use X.reshape(1, -1) for one row."
        )
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X has dtype {X.dtype}, but must hold real numbers.")
    if X.format in ("csc", "bsr"):
        # SciPy's conversion trusts the indices. Checking may tidy them, so a shallow copy is checked.
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format()
    csr = X.tocsr()
    # Assembled by hand: SciPy's constructor would change index types, and so copy what can be borrowed.
    rows = sp.csr_array((csr.shape[0], csr.shape[1]))
    rows.data = np.require(csr.data, _storage(csr.dtype), ["C", "A", "E"])
    for name in ("indices", "indptr"):
        array = getattr(csr, name)
        setattr(
            rows, name, np.require(array, np.int32 if array.dtype == np.int32 else np.int64, ["C", "A", "E"])
        )
    return rows


def as_weights(sample_weight: Input, rows: int) -> Floats | None:
    """Return one float64 for each row. The core checks their range."""
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        return np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows: give one weight a row."
        )
    return weights


def as_floats(values: Input, name: str) -> Floats:
    """Return a C-contiguous float64 array, which may be the caller's own."""
    array = np.asarray(values.toarray() if is_sparse(values) else values)
    if array.dtype.kind in "cmM":
        raise ValueError(
            f"{name} has dtype {array.dtype}. Complex data not supported, nor dates: pass real numbers."
        )
    try:
        return np.require(array, np.float64, ["C", "A"])
    except (TypeError, ValueError) as problem:
        raise ValueError(f"{name} must hold only numbers, with none missing: {problem}") from None


def feature_names(X: Input) -> Array | None:
    """Return the column names of X, if scikit-learn would record them."""
    if not hasattr(X, "columns"):
        return None
    recorder = BaseEstimator()
    validate_data(recorder, X, skip_check_array=True)
    return getattr(recorder, "feature_names_in_", None)
