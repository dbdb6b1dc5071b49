PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder
ENDURANCE := tests/e2e/test_endurance.py
MEASURED := build/bench/venv/bin/dingbridge

.PHONY: demo test test-real lint soak bench

demo: .venv/.runtime
	$(BIN)/dingbridge demo

# Hundreds of processes start here, and would each compile the source where byte code is not written.
test: .venv/.dev
	@$(BIN)/python -m compileall -q bridge adapters daemon_client
	$(PYTEST) -n 4 --ignore tests/real --ignore $(ENDURANCE) -m 'not slow'

# Needs Node 22, Qwen Code, OpenCode, bubblewrap, tesseract, PostgreSQL and browsers, and names any that is missing. See docs/development.md.
test-real: .venv/.dev
	$(PYTEST) -n 4 --ignore tests/real -m slow
	$(PYTEST) -n 2 tests/real $(ENDURANCE)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	SOAK=1 $(BIN)/python -m pytest --timeout 0 tests/e2e/test_chaos.py $(ENDURANCE)

# Measures the bridge as users install it: byte-compiled, with only its runtime dependencies.
bench: .venv/.dev $(MEASURED)
	$(BIN)/python -m tests.benchmarks --program $(MEASURED) $(ARGS)

$(MEASURED): pyproject.toml constraints.txt $(shell find bridge adapters daemon_client -type f -not -name '*.pyc')
	test -d $(@D) || $(BIN)/python -m venv build/bench/venv
	$(@D)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt '.[postgres]'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.runtime
