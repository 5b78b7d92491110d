PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-quick test-gpu lint tables

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[data,ray,dev]"
	touch $@

demo: $(INSTALLED)
	test -d runs/demo-data || $(BIN)/python tools/make_demo_data.py runs/demo-data
	$(BIN)/metadelta run runs/demo-data --out runs/demo --config tools/demo.yaml

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

# On real cards where there are any, and else on simulated ones. `test` includes it.
test-gpu: $(INSTALLED)
	$(PYTEST) tests/gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

tables: $(INSTALLED)
	$(BIN)/python -m benchmarks.tables
