#!/usr/bin/env bash
# Installs each kind of package, from the last commit, outside the checkout, and trains a model with it.
# NEWEST_PYTHON names a second interpreter to try the same wheel with.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target/packaging}"
git clone --quiet "$checkout" "$scratch/clone"
cd "$scratch"

try() {
  local name=$1 python=$2
  shift 2
  "$python" -m venv "$name"
  "$name/bin/pip" install --quiet "$@"
  "$name/bin/python" -c "
from sklearn.datasets import load_wine
from schuss import SGDClassifier
X, y = load_wine(return_X_y=True)
assert SGDClassifier().fit(X, y).score(X, y) > 0.97
print('$name: ok')"
}

python3 -m venv tools
tools/bin/pip install --quiet maturin
(cd clone && ../tools/bin/maturin sdist --out ../dist && ../tools/bin/maturin build --release --out ../dist)

lowest=$(python3 -c "
import tomllib
print(*tomllib.load(open('clone/pyproject.toml', 'rb'))['project']['dependencies'])" | sed 's/>=/==/g')
# shellcheck disable=SC2086
try lowest python3 dist/*.whl $lowest pytest hypothesis
lowest/bin/pytest --quiet clone/tests/python/test_{textbook,default,models,state,svmlight}.py
try newest "${NEWEST_PYTHON:-python3}" dist/*.whl
try sdist python3 dist/*.tar.gz
try git python3 "git+file://$scratch/clone"

(cd clone && cargo package --quiet --no-verify)
tar -xzf "$CARGO_TARGET_DIR"/package/schuss-*.crate
cargo new --quiet user
cp clone/examples/train.rs user/src/main.rs
cd user
cargo add --quiet ndarray
cargo add --quiet --path ../schuss-*/
if cargo tree | grep pyo3; then exit 1; fi
PYO3_PYTHON=/nonexistent cargo run --quiet
