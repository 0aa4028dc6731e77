"""X, y and weights in every form that people have them."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import ESTIMATORS, assert_close, problem, problem_for, state
from schuss import SGDClassifier, SGDRegressor

X, y = problem(300, 9, classes=3, density=0.6)
X = np.round(np.abs(X) * 3)
NAMES = list("abcdefghi")
schedules = pytest.mark.parametrize("schedule", ["auto", "pa1"])


def fitted(X, y=y, schedule="auto"):
    return SGDClassifier(
        learning_rate=schedule, penalty="elasticnet", max_iter=3, tol=None, random_state=0
    ).fit(X, y)


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def with_arrays(change, parts=("data", "indices", "indptr")):
    matrix = sp.csr_matrix(X)
    for part in parts:
        setattr(matrix, part, change(getattr(matrix, part)))
    return matrix


def rearranged(change):
    """Return the CSR matrix whose rows are `change(indices, values)` of the clean ones."""
    indices, values = zip(*(change(np.flatnonzero(row), row[row != 0]) for row in X), strict=True)
    return sp.csr_matrix(
        (np.concatenate(values), np.concatenate(indices), np.r_[0, np.cumsum([len(v) for v in values])]),
        X.shape,
    )


DENSE = {
    **{
        name: lambda name=name: X.astype(name)
        for name in ["f2", "f4", ">f8", "g", "i1", "u1", "i8", ">u4", "O"]
    },
    "list": X.tolist,
    "fortran": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda: X[::-1].copy()[::-1],
    "unaligned": lambda: unaligned(X),
    "read-only": lambda: read_only(X),
    "masked": lambda: np.ma.array(X),
    "pandas": lambda: pd.DataFrame(X, columns=NAMES),
    "pandas mixed": lambda: pd.DataFrame(X, columns=NAMES).astype(
        {"a": "Int64", "b": "category", "c": "Float32", "d": int, "e": object}
    ),
    "pandas arrow": lambda: pd.DataFrame(X, columns=NAMES).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda: pl.DataFrame(X, NAMES).cast({"a": pl.Int16, "b": pl.Float32}),
}
SPARSE = {
    **{
        name: lambda name=name: sp.csr_array(X).asformat(name)
        for name in ["csr", "csc", "coo", "lil", "dok", "bsr"]
    },
    "dia": lambda: sp.dia_matrix(X),
    "float32": lambda: sp.csr_matrix(X, dtype=np.float32),
    "integers": lambda: sp.csr_matrix(X, dtype=np.int64),
    "int64 indices": lambda: with_arrays(lambda a: a.astype(np.int64), ["indices", "indptr"]),
    "mixed indices": lambda: with_arrays(lambda a: a.astype(np.int64), ["indptr"]),
    "big-endian": lambda: with_arrays(lambda a: a.astype(a.dtype.newbyteorder())),
    "unaligned": lambda: with_arrays(unaligned),
    "strided": lambda: with_arrays(lambda a: np.repeat(a, 2)[::2]),
    "read-only": lambda: with_arrays(read_only),
    "unsorted": lambda: rearranged(lambda i, v: (i[::-1], v[::-1])),
    "duplicates": lambda: rearranged(lambda i, v: (np.r_[i, i], np.r_[v + 1, -np.ones_like(v)])),
    "explicit zeros": lambda: sp.csr_matrix((X.ravel(), np.tile(np.arange(9), 300), np.arange(301) * 9)),
    "pandas": lambda: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@schedules
@pytest.mark.parametrize(
    ("forms", "name"),
    [(forms, name) for forms in (DENSE, SPARSE) for name in forms],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_every_form_gives_the_clean_result(forms, name, schedule):
    given, clean = forms[name](), X if forms is DENSE else sp.csr_matrix(X)
    before = given.indices.copy() if hasattr(given, "indices") else None
    model, expected = fitted(given, y, schedule), fitted(clean, y, schedule)
    tolerance = 1e-6 if model.coef_.dtype == np.float32 else 1e-11
    assert_close(state(model), state(expected), tolerance)
    assert_close(model.decision_function(given), expected.decision_function(X), tolerance)
    if before is not None:
        np.testing.assert_array_equal(given.indices, before)


def test_memory_maps_and_booleans(tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_close(state(fitted(np.load(tmp_path / "X.npy", mmap_mode="r"))), state(fitted(X)), 0)
    assert_close(state(fitted(X > 1)), state(fitted((X > 1) * 1.0)), 0)


@pytest.mark.parametrize(
    ("convert", "copies"),
    [
        (np.asarray, 0),
        (np.float32, 0),
        (sp.csr_array, 0),
        (np.asfortranarray, 1),
        (np.int64, 1),
        (pd.DataFrame, 1),
        (pl.DataFrame, 1),
    ],
)
def test_input_is_converted_at_most_once(convert, copies):
    rows, labels = problem(60_000, 100)
    given = convert(rows)
    tracemalloc.start()
    SGDClassifier(max_iter=1).fit(given, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (1.3 if copies else 0.05) * rows.nbytes


LABELS = {
    "strings": np.array(["a", "bb", "c"]),
    "objects": np.array(["a", "bb", "c"], object),
    "bytes": np.array([b"a", b"bb", b"c"]),
    "floats": np.array([-1.0, 0.0, 5.0]),
    "large": np.array([1, 2**63, 2**63 + 1], np.uint64),
    "big-endian": np.array([-3, 2, 700], ">i2"),
    "dates": np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[ns]"),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("wrap", [np.asarray, pd.Series])
def test_labels_of_any_type(name, wrap, tmp_path):
    import schuss

    classes = LABELS[name]
    labels = classes[y] if name == "big-endian" else wrap(classes[y])
    model = fitted(X, labels).partial_fit(X[:2], labels[:2]).partial_fit(X, labels)
    expected = classes[fitted(X).partial_fit(X[:2], y[:2]).partial_fit(X, y).predict(X)]
    model.save(tmp_path / "model")
    for copy in (model, schuss.load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.predict(X), expected)
        assert copy.classes_.dtype == np.asarray(labels).dtype


@pytest.mark.parametrize(
    "wrap", [list, pd.Categorical, pl.Series, lambda labels: pd.Series(labels, dtype="string")]
)
def test_labels_in_other_containers(wrap):
    assert_close(state(fitted(X, wrap(LABELS["strings"][y].tolist()))), state(fitted(X)), 0)


def broken(value, row=7, column=3):
    copy = X.copy()
    copy[row, column] = value
    return copy


def edited(part, position, value):
    matrix = sp.csr_matrix(X)
    getattr(matrix, part)[position] = value
    return matrix


BAD_X = {
    "NaN at row 7, column 3": lambda: broken(np.nan),
    "NaN at row 299, column 8": lambda: sp.csr_matrix(broken(np.nan, 299, 8)),
    "infinity at row 7, column 3": lambda: broken(-np.inf).astype(np.float32),
    "1e300 at row 7.*rescale": lambda: broken(1e300),
    "column index 9, but 9 columns": lambda: edited("indices", 5, 9),
    "column index -1": lambda: edited("indices", 5, -1),
    "indptr goes from": lambda: edited("indptr", 5, 0),
    "indptr goes from .* to 99999": lambda: edited("indptr", -1, 99999),
    "indptr must start": lambda: edited("indptr", 0, 1),
    "indices for": lambda: with_arrays(lambda a: a[:-1], ["data"]),
    "indptr has 300 entries": lambda: with_arrays(lambda a: a[:-1], ["indptr"]),
    "reshape": lambda: sp.coo_array(X[0]),
    "Reshape": lambda: X[0],
    "masked": lambda: np.ma.masked_greater(X, 3),
    "Complex": lambda: X + 1j,
    "Column 3 .*NaN": lambda: pd.DataFrame(broken(np.nan)).astype("Int64"),
    "Column 2 .*category": lambda: (
        pd.DataFrame(X)
        .astype({2: "category"})
        .apply(lambda c: c.cat.rename_categories(lambda v: f"v{v}") if c.name == 2 else c)
    ),
    "Column 0 .*datetime": lambda: pd.DataFrame(X).astype({0: int}).astype({0: "datetime64[s]"}),
    "Column 'column_1' .*String": lambda: pl.DataFrame(X).cast({"column_1": pl.String}),
    "Column 'column_3' .*missing": lambda: pl.DataFrame(broken(np.nan)).fill_nan(None),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("message", BAD_X)
@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict"])
def test_bad_rows_are_refused_by_cause(message, method):
    model = fitted(X)
    before = state(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(BAD_X[message](), *[y] * (method != "predict"))
    np.testing.assert_array_equal(state(model), before)


def test_a_csc_index_out_of_range_is_refused():
    matrix = sp.csc_matrix(X)
    matrix.indices[3] = 10**6
    with pytest.raises(ValueError, match="indices"):
        fitted(matrix)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (y[:-1], "length 299"),
        (np.zeros(300), "1 class"),
        (y + 0.5, "continuous"),
        (np.where(y == 1, np.nan, y), "contains nan"),
        (np.array([None, "a", "b"], object)[y], "contains None"),
        (np.array([1, "a", "b"], object)[y], "mixes labels"),
        (pd.Series(np.where(y == 1, None, y), dtype="Int64"), "NaN"),
        (np.c_[y, y], "only 0 and 1"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        fitted(X, labels)


def test_an_unknown_label_and_a_bad_target_are_named():
    with pytest.raises(ValueError, match="unknown label 2"):
        SGDClassifier().partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="not the same"):
        fitted(X).partial_fit(X, y, classes=[0, 1, 2, 3])
    with pytest.raises(ValueError, match="y contains NaN at row 7"):
        SGDRegressor().fit(X, broken(np.nan)[:, 3])


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    ("weights", "message"), [(-1.0, "-1.0 at row 0"), (np.nan, "NaN"), (0.0, "zero"), (np.ones(3), "shape")]
)
def test_bad_weights_are_refused(kind, weights, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(*problem_for(kind), sample_weight=weights)


def test_nan_in_a_row_of_weight_zero_is_still_refused():
    with pytest.raises(ValueError, match="NaN"):
        SGDClassifier().fit(broken(np.nan), y, sample_weight=np.arange(300) != 7)


@pytest.mark.parametrize(
    "frame", [lambda names: pd.DataFrame(X, columns=names), lambda names: pl.DataFrame(X, names)]
)
@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
def test_reordered_columns_are_refused_by_name(frame, method):
    model = fitted(frame(NAMES)).set_params(warm_start=True)
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.raises(ValueError, match="feature names"):
        getattr(model, method)(frame(NAMES[::-1]), y)
