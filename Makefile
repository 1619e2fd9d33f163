PYTHON ?= python3
VENV ?= .venv
TPU_VENV ?= .venv-tpu
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal

# Packages are installed without bytecode, so each process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all test-pods test-external test-tpu lint constraints

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/jaxrl train language/grpo

test: $(VENV)/installed-test
	$(PYTEST) --ignore tests/external --ignore tests/tpu --ignore tests/pods -m "not slow"

test-all: $(VENV)/installed-test
	$(PYTEST) --ignore tests/external --ignore tests/tpu

# Real processes on loopback, which are killed, signalled and given a stand-in bucket.
test-pods: $(VENV)/installed-dev
	$(PYTEST) -rs tests/pods -m "not slow"

# None is in constraints.txt: torch and TRL would bring CUDA's packages, and gymnax an older JAX.
test-external: $(VENV)/installed-dev
	$(INSTALL) torch==2.13.0 trl==1.20.0 "gymnax==1.1.0; python_version < '3.12'"
	$(PYTEST) -rs tests/external

# libtpu gets an environment of its own, and no network. Linux only.
test-tpu:
	$(MAKE) VENV=$(TPU_VENV) $(TPU_VENV)/installed-tpu $(TPU_VENV)/installed-test
	unshare -rn $(TPU_VENV)/bin/python -c "import libtpu"
	unshare -rn env JAX_PLATFORMS=cpu $(TPU_VENV)/bin/python -m pytest -q -n 2 --dist worksteal tests/tpu

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the pins that still fit pyproject.toml. Delete the file first to take the newest.
constraints: $(VENV)/installed-dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --extra tpu --no-annotate \
		--custom-compile-command "make constraints" -o constraints.txt pyproject.toml

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrl needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing jaxrl in $(VENV). This takes a minute or two."
	$(INSTALL) -e .
	@touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[$*]"
	@touch $@ $(VENV)/installed
