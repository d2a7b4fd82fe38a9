PYTHON ?= python3
VENV := .venv
ACTIVATE := . $(VENV)/bin/activate
UV := UV_SYSTEM_CERTS=1 .uv/bin/uv

.PHONY: run test lint setup

run: setup
	$(ACTIVATE) && dvc repro

test: setup
	$(ACTIVATE) && pytest

lint: setup
	$(ACTIVATE) && ruff check . && ruff format --check . && mypy && lint-imports --no-cache

setup: $(VENV)/installed

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the Python of .python-version. Where it cannot, $(PYTHON) is used.
$(VENV)/installed: pyproject.toml .python-version | .uv/bin/uv
	$(UV) venv --quiet --clear $(VENV) || $(UV) venv --clear --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) --editable '.[dev]'
	touch $@
