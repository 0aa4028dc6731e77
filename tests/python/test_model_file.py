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
    assert repr(model) == expected["repr"]
    np.testing.assert_allclose(state(model), expected["weights"], rtol=1e-12)
    assert model.predict(X).tolist() == pytest.approx(expected["predictions"])
    assert_close(state(model.partial_fit(X, expected["y"])), expected["resumed"])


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
            lambda path: rewrite(path, lambda metadata, _: metadata.update(version="2")),
            "version 2, newer.*upgrade",
        ),
        (lambda path: rewrite(path, widen), "checksum"),
        (lambda path: rewrite(path, widen, honest=False), "contradicts"),
        (
            lambda path: rewrite(path, lambda _, tensors: tensors.pop("panel.0.1"), honest=False),
            "lacks.*panel.0.1",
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
