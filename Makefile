PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-backends lint bench

demo: .venv/run.stamp
	@$(BIN)/tracejudge demo $(ARGS)

test: .venv/dev.stamp
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-backends: .venv/dev.stamp
	$(BIN)/pytest -m backends --timeout 1800 $(ARGS)

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing tracejudge into .venv"
	@$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/run.stamp
