"""Model files and pickles."""

import json
import pickle
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import schuss
import scipy.sparse as sp
from helpers import assert_close, problem, state
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from schuss import SGDClassifier

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "v1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture
def saved(tmp_path):
    SGDClassifier(random_state=0).partial_fit(*problem(classes=3)).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_version_1_files_open_predict_and_resume(name):
    path, expected = FIXTURES / name, EXPECTED["models"][name]
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else schuss.load(path)
    X = (
        pd.DataFrame(EXPECTED["X"], columns=model.feature_names_in_)
        if hasattr(model, "feature_names_in_")
        else EXPECTED["X"]
    )
    # Version 1 had numbers where the defaults are now None, and its models keep them.
    as_stored = eval(expected["repr"], vars(schuss)).get_params()
    assert model.get_params() == as_stored | {
        name: number for name, number in [("alpha", 1e-4), ("epsilon", 0.1)] if as_stored.get(name, 0) is None
    }
    np.testing.assert_allclose(state(model), expected["weights"], rtol=1e-12)
    assert model.predict(X).tolist() == pytest.approx(expected["predictions"])
    resumed = state(model.partial_fit(X, expected["y"]))
    if model.learning_rate_ != "scale_free":
        assert_close(resumed, expected["resumed"])


@pytest.mark.parametrize(
    "name", ["adagrad_sparse", "ftrl_wide", "averaged_sparse", "adaptive_wide", "passive_aggressive"]
)
def test_version_1_streams_resume_as_version_1_did(name):
    model, stored = schuss.load(FIXTURES / f"{name}.safetensors"), load_file(FIXTURES / "resumed.safetensors")
    for _ in range(50):
        model.partial_fit(sp.csr_array(stored["X"]) if "sparse" in name else stored["X"], stored["y"])
    assert_close(state(model), stored[name])


@pytest.mark.parametrize(("name", "classes"), [("long_stream", 0), ("long_sparse_stream", 3)])
def test_version_1_default_streams_resume_without_getting_worse(name, classes):
    model, (X, y) = schuss.load(FIXTURES / f"{name}.safetensors"), problem(6000, 8, classes, density=0.5)
    X = (sp.csr_array if classes else np.asarray)(X * np.geomspace(1, 1e4, 8))
    before = model.score(X[4000:], y[4000:])
    assert before > 0.7
    for start in range(3000, 4000, 20):
        model.partial_fit(X[start : start + 20], y[start : start + 20])
        assert model.score(X[4000:], y[4000:]) > before - 0.005


@pytest.mark.parametrize("params", [{}, {"learning_rate": "ftrl"}, {"average": True, "penalty": "l1"}])
def test_only_columns_in_use_are_stored_and_always_in_the_same_bytes(tmp_path, params):
    rng = np.random.default_rng(0)
    columns = rng.choice(2**20, 2000, replace=False)[rng.integers(2000, size=5000)]
    X = sp.csr_array((np.ones(5000), columns, np.arange(0, 5001, 10)), shape=(500, 2**20))
    model = SGDClassifier(random_state=0, **params).partial_fit(X, np.arange(500) % 2)
    stored = pickle.dumps(model)
    assert len(stored) < 300_000
    assert pickle.dumps(model) == stored

    model.save(tmp_path / "first")
    schuss.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    tensors = load_file(tmp_path / "first")
    assert_close(
        X[:, tensors["columns"]] @ tensors["coef"][0] + tensors["intercept"], model.decision_function(X)
    )


def test_the_file_is_plain_safetensors_with_everything_in_it(tmp_path):
    X, y = problem(classes=3)
    frame = pd.DataFrame(X.astype(np.float32)).add_prefix("é")
    model = (
        SGDClassifier(class_weight={np.int64(1): 2.0}, alpha=np.float32(0.5), n_jobs=-1)
        .fit(frame, y)
        .sparsify()
    )
    model.save(tmp_path / "model")
    loaded = schuss.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.t_, loaded.n_iter_) == (model.get_params(), model.t_, model.n_iter_)
    assert (loaded.coef_.dtype, loaded.coef_.format, loaded.feature_names_in_[0]) == (np.float32, "csr", "é0")
    np.testing.assert_equal(loaded.history_, model.history_)
    assert_close(load_file(tmp_path / "model")["coef"], model.coef_.toarray(), 1e-6)


def rewrite(path, change, honest=True):
    """Alter a file's metadata and tensors, and unless `honest`, forge its checksum."""
    with safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), load_file(path)
    change(metadata, tensors)
    if not honest:
        content = metadata["header"].encode() + b"".join(
            name.encode() + tensors[name].tobytes() for name in sorted(tensors)
        )
        metadata["crc32"] = f"{zlib.crc32(content):08x}"
    save_file(tensors, path, metadata)


def widen(metadata, _):
    metadata["header"] = metadata["header"].replace('"width":12', '"width":4000000000')


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(b"\xff" * 64), "not a safetensors"),
        (lambda path: path.write_bytes(pickle.dumps(schuss.load(path))), "not a safetensors"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9] + b"\x01" * 9), "checksum"),
        (lambda path: save_file({"w": np.ones(3)}, path), "another program"),
        (
            lambda path: rewrite(path, lambda metadata, _: metadata.update(version="3")),
            "version 3, newer.*upgrade",
        ),
        (lambda path: rewrite(path, widen), "checksum"),
        (lambda path: rewrite(path, widen, honest=False), "contradicts"),
        (
            lambda path: rewrite(path, lambda _, tensors: tensors.pop("intercept"), honest=False),
            "lacks.*intercept",
        ),
    ],
)
def test_a_bad_file_is_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(ValueError, match=message):
        schuss.load(saved)


def test_a_save_that_fails_leaves_the_old_file_and_no_litter(saved):
    before = saved.read_bytes()
    X, y = problem()
    with pytest.raises(ValueError, match="cannot hold the date"):
        SGDClassifier().fit(X, np.array(["2020-01-01", "2021-01-01"], "M8[D]").astype(object)[y]).save(saved)
    (saved.parent / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        schuss.load(saved).save(saved.parent / "folder")
    assert (saved.read_bytes(), sorted(path.name for path in saved.parent.iterdir())) == (
        before,
        ["folder", "model"],
    )


def example(name, *arguments, text=None):
    command = ["cargo", "run", "--quiet", "--features=scalar", "--example", name, "--", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, input=text, capture_output=True, text=True, check=True).stdout


@pytest.mark.rust
def test_rust_serves_a_model_that_python_trained(tmp_path):
    X, y = problem(classes=3)
    model = SGDClassifier().fit(X, np.array(["ant", "bee", "cat"])[y])
    model.save(tmp_path / "model")
    answers = example("serve", tmp_path / "model", text="\n".join(",".join(map(str, row)) for row in X))
    assert answers.split() == model.predict(X).tolist()


@pytest.mark.rust
def test_python_reads_a_model_that_rust_trained(tmp_path):
    example("train", tmp_path / "model")
    model = schuss.load(tmp_path / "model")
    assert (model.loss, model.classes_.tolist()) == ("log_loss", ["cycle", "run", "walk"])
    assert model.partial_fit([[5.0, 110.0]], ["walk"]).predict([[5, 110], [11, 170], [24, 80]]).tolist() == [
        "walk",
        "run",
        "cycle",
    ]


@pytest.mark.rust
def test_the_custom_loss_example_ignores_the_outliers():
    assert "log-cosh predicts 300 for 300" in example("custom_loss")
