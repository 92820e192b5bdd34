# Each target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
SOURCE := cachemgr client estimator
NATIVE := client/cachemgr_client/side_inputs/native
LIBRARY := $(NATIVE)/libcachemgr-trace.so

.PHONY: demo test test-all lint bench bytecode

demo: .venv/installed bytecode
	$(BIN)/cachemgr demo

test: .venv/installed-dev bytecode $(LIBRARY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Also the further seeds and variants that are marked slow.
test-all:
	$(MAKE) test ARGS="--slow $(ARGS)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev bytecode $(LIBRARY)
	$(BIN)/python benchmarks/peers.py $(ARGS)

# The install builds it too. This builds it again when its source has changed.
$(LIBRARY): $(wildcard $(NATIVE)/src/*) | .venv/installed-dev
	$(BIN)/python hatch_build.py

# An editable install is not compiled, and stays so where PYTHONDONTWRITEBYTECODE is set.
bytecode: .venv/installed
	@$(BIN)/python -m compileall -q $(SOURCE)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

# uv installs the 170 packages of the dev extra several times faster than pip.
.venv/installed-dev: .venv/installed
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	@touch $@
