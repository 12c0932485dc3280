PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable

.PHONY: demo test lint test-slow

demo: .venv/.runtime
	$(BIN)/bnnppl compare --out report.html

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Long statistical runs and installation from a wheel and a git URL.
test-slow: .venv/.development
	$(BIN)/pytest -m slow

# uv installs torch's gigabytes in a fraction of pip's time.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.runtime: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/uv
	$(INSTALL) ".[dev]"
	touch $@ .venv/.runtime
