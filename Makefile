PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# setuptools' notes on editable installs arrive as user warnings.
PIP := $(BIN)/python -W ignore::UserWarning -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# Python compiles what it imports, which is far less than what is installed, and must be allowed to keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast lint install

demo: $(VENV)/.flows
	$(BIN)/afterword demo

test: $(VENV)/.dev
	$(PYTEST)

test-fast: $(VENV)/.dev
	$(PYTEST) --fast

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.flows

# The pip that comes with Python 3.11 takes twice as long over these packages.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Afterword needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=26'

$(VENV)/.flows $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Afterword into $(VENV); the first time takes a few minutes."
	$(PIP) --editable '.[$*]'
	@touch $@
