PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test lint
install: .venv/installed

demo: .venv/installed
	$(BIN)/torchrun --standalone --nproc_per_node=2 -m dhsl_dist.train
	$(BIN)/python -m dhsl_dist.recommend run.dir=runs/demo 'users=[1,2]' k=3

test: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses=2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
