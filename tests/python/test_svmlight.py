"""Reading svmlight files, as people write them."""

import bz2
import gzip

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import problem
from schuss import SvmlightFile, load_svmlight
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

CLEAN = "1 1:0.5 3:-20\n-1 0:1 2:0.001\n1\n-1 3:4\n"
ROWS = [[0, 0.5, 0, -20], [1, 0, 0.001, 0], [0, 0, 0, 0], [0, 0, 0, 4]]
VARIANTS = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "no final newline": CLEAN.strip().encode(),
    "tabs and spaces": CLEAN.replace(" ", " \t ").replace("\n", " \n ").encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n")).encode(),
    "comments": ("# é\n" + CLEAN.replace("\n", "#a 9:9\n", 2)).encode("latin-1"),
    "qid": CLEAN.replace("\n-1", "\n-1 qid:12").encode(),
    "spelled otherwise": b"+1 1:.5 3:-2E+1\n-1.0 00:+1. 2:1e-3\n1e0\n-1 3:4\n",
    "unsorted": CLEAN.replace("1:0.5 3:-20", "3:-20 1:0.5").encode(),
    "gzip": gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.fixture
def write(tmp_path):
    def write(content):
        (tmp_path / "rows").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "rows"

    return write


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_result(write, name):
    X, y = load_svmlight(write(VARIANTS[name]))
    assert (X.toarray().tolist(), y.tolist(), X.has_sorted_indices) == (ROWS, [1, -1, 1, -1], True)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_long_file_is_read_as_scikit_learn_reads_it(tmp_path, write, newline):
    X, y = problem(6000, 50, classes=0, density=0.3)
    dump_svmlight_file(X, y, str(tmp_path / "plain"))
    expected, labels = load_svmlight_file(tmp_path / "plain", zero_based=True)
    text = (tmp_path / "plain").read_bytes().replace(b"\n", newline)
    found, found_labels = load_svmlight(write(text))
    assert (found != expected).nnz == 0
    np.testing.assert_array_equal(found_labels, labels)
    with pytest.raises(ValueError, match="line 6001"):
        load_svmlight(write(text + b"oops"))


def test_columns_are_numbered_as_written(write):
    path = write("1 2:5\n")
    assert load_svmlight(path)[0].toarray().tolist() == [[0, 0, 5]]
    assert load_svmlight(path, one_based=True, n_features=4)[0].toarray().tolist() == [[0, 5, 0, 0]]


def test_several_labels_give_an_indicator_matrix(write):
    assert load_svmlight(write("1 0:1\n2,0 0:1\n 0:1\n"))[1].toarray().tolist() == [
        [0, 1, 0],
        [1, 0, 1],
        [0, 0, 0],
    ]


def test_batches_have_one_width_and_one_kind_of_y(write):
    source = SvmlightFile(write("1 0:1\n0 0:2\n2,0 5:3\n"), batch_size=2)
    for _ in range(2):
        assert [(X.shape, y.shape) for X, y in source] == [((2, 6), (2, 3)), ((1, 6), (1, 3))]
    assert (sp.vstack([X for X, _ in source]) != load_svmlight(source.path)[0]).nnz == 0


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("spam 1:1", {}, '"spam".*label'),
        ("nan 1:1", {}, '"nan".*label'),
        ("1 1:0,5", {}, '"1:0,5".*point'),
        ("1 1:", {}, '"1:".*value'),
        ("1 1:inf", {}, '"1:inf".*finite'),
        ("1 1:1e999", {}, '"1:1e999".*finite'),
        ("1 -1:1", {}, '"-1:1".*index:value'),
        ("1 2 3", {}, '"2".*index:value'),
        ("1 qid:x 1:1", {}, '"qid:x"'),
        ("1 4:1 2:1 4:7", {}, '"4:7".*twice'),
        ("1 2147483647:1", {}, "largest index allowed is 2147483646"),
        (f"1 {'9' * 30}:1", {}, "largest index"),
        ("1 0:1", {"one_based": True}, '"0:1".*one_based'),
        ("1 5:1", {"n_features": 5}, '"5:1".*n_features is 5'),
    ],
)
def test_a_bad_line_is_named(write, line, options, message):
    with pytest.raises(ValueError, match=f"rows, line 3: .*{message}"):
        load_svmlight(write(f"1 1:1\r\n\n{line}\n1 1:1\n"), **options)


def test_bad_files(write, tmp_path):
    with pytest.raises(FileNotFoundError):
        load_svmlight(tmp_path / "absent")
    for compress in (gzip.compress, bz2.compress):
        with pytest.raises(ValueError, match="truncated"):
            load_svmlight(write(compress(CLEAN.encode() * 100)[:-9]))
    with pytest.raises(ValueError, match="n_features=0"):
        load_svmlight(write(CLEAN), n_features=0)
