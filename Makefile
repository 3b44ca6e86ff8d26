PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint derived

run: .venv/installed
	$(BIN)/gaussviz app

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Everything that is derived from the shipped weights: the overviews and the evaluations.
derived: .venv/installed
	$(BIN)/gaussviz evaluate --ship --recompute $(wildcard checkpoints/*.safetensors)

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	touch $@
