# Each target makes the virtual environment that it needs. To choose the interpreter: make demo PYTHON=/path/to/python
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
PYTEST_ARGS ?= -n 4

define install
	$(or $(PYTHON),$(error Python 3.11 or newer is not on PATH; name one with PYTHON=/path/to/python)) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '$(1)'
	@touch $@
endef

.PHONY: help demo test lint

help:
	@echo "make demo   reconcile forty invoices across worker processes, killing one on the way"
	@echo "make test   run the tests on fakeredis, and on a real server if one is on PATH"
	@echo "make lint   check style, types and the direction of imports"

demo: .venv-demo/installed
	@.venv-demo/bin/python -m examples.crew.demo

test: .venv/installed
	.venv/bin/python -m pytest $(PYTEST_ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy workmem_dist examples benchmarks
	.venv/bin/lint-imports

.venv-demo/installed: pyproject.toml
	$(call install,.)

.venv/installed: pyproject.toml
	$(call install,.[dev])
