PYTHON ?= python3
BIN := .venv/bin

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

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.runtime
