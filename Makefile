# Needs Python 3.11 or later, and Rust. Everything else goes into .venv.
PYTHON ?= python3
BIN := .venv/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')

.PHONY: demo test test-rust test-python lint bench pictures

demo: .venv/built
	$(BIN)/python examples/demo.py

test: test-rust test-python

test-rust:
	cargo test --features scalar

test-python: .venv/built .venv/with-test
	$(BIN)/pytest

lint: .venv/built .venv/with-test .venv/with-lint
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --all-targets --features python -- --deny warnings
	RUSTDOCFLAGS="--deny warnings" cargo doc --no-deps
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml schuss._core

bench: .venv/built .venv/with-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benches/compare.py $(ARGS)

pictures: .venv/built .venv/with-test
	$(BIN)/python examples/draw_all.py docs/images

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# Installs the dependencies of one extra, without building the package again.
.venv/with-%: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['dependencies'], *project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@

.venv/built: pyproject.toml .venv/pyvenv.cfg $(RUST_SOURCES)
	$(BIN)/pip install --quiet "maturin>=1.9,<2"
	VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release
	touch $@
