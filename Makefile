PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint chaos bench dashboards

demo: $(VENV)/.has-embedded
	$(BIN)/dqm demo

test: $(VENV)/.has-dev
	$(BIN)/pytest -n 4 $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

chaos: $(VENV)/.has-dev
	$(BIN)/python -m tests.faults.chaos $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

dashboards: $(VENV)/.has-dev
	$(BIN)/python grafana/generate.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
