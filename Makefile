# Each target sets up what it needs in .venv. PYTHON must be 3.14.
PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint install

demo: install
	$(BIN)/distgnn demo

test: .venv/has-dgl
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	touch $@

# Tests compare layers with DGL's. Its last wheel is for Python 3.11, but also works through ctypes.
.venv/has-dgl: .venv/has-test
	$(INSTALL) --no-deps --upgrade --only-binary :all: --python-version 3.11 \
		--target $(wildcard .venv/lib/*/site-packages) dgl==1.1.3
	touch $@

.venv/has-%: .venv/installed
	$(INSTALL) -e '.[$*]'
	touch $@
