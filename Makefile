PYTHON ?= python3
BIN := .venv/bin
GPUVAL := $(BIN)/gpuval

.PHONY: install demo test lint

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

install: .venv/installed
	$(GPUVAL) setup

demo: install
	@printf '\n== The exact workaround changes no bit\n'
	$(GPUVAL) check shaders/exact-zero.comp shaders/highlight.frag -p eliminate-float-equals-zero:epsilon=0
	@printf '\n== Unifying constants changes no bit\n'
	$(GPUVAL) check shaders/twin-constants.spvasm -p unify-const
	@printf '\n== The default epsilon changes a result only where it says it may\n'
	$(GPUVAL) check shaders/exact-zero.comp -p eliminate-float-equals-zero
	@printf '\n== Here it swallows a faint highlight, so this check must fail\n'
	$(GPUVAL) check shaders/highlight.frag -p eliminate-float-equals-zero; test $$? = 1
	@printf '\n== Two drivers disagree on x == 0, and the workaround cures it\n'
	@$(BIN)/python scripts/demo_fixed.py

test: .venv/installed-dev install
	$(BIN)/pytest -n auto --dist worksteal $(PYTEST_FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
