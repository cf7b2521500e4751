PYTHON ?= python3
ROAD ?= ../shared/vehicles/road
CANC := .venv/bin/canc

.PHONY: demo fleet-demo test records lint setup lock

demo: setup
	$(CANC) build specs/quickstart.canspec --target x86-64
	$(CANC) build specs/quickstart.canspec --target cortex-m7
	$(CANC) simulate --seconds 30 --seed 5 --attacks flood spoof suppress -o build/attack.csv
	$(CANC) run build/quickstart-cortex-m7 build/attack.csv

fleet-demo: setup
	.venv/bin/python examples/fleet_demo/demo.py "$(ROAD)"

test: setup
	.venv/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder

# After a change that is meant to alter the shipped specs' verdicts or cost.
records: setup
	.venv/bin/python tests/pins.py

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python tests/dead_code.py

setup: .venv/.installed

.venv/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

# Needs uv. The one file pins every supported Python.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o requirements.lock
