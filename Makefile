PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# On Linux, PyPI's torch brings gigabytes of CUDA. See docs/install.md for the CPU build.
TORCH_INDEX ?=

.PHONY: demo check test lint lowest install benchmark conformance

demo: install
	$(BIN)/oprig run examples/first.yaml

check: lint
	$(BIN)/pytest --quiet --quick --numprocesses 2 --dist loadfile

test: install
	tools/install-system-packages.sh
	@# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would have each compile these.
	$(BIN)/python -m compileall -q clients service simulators tools workers
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest: install
	tools/install-system-packages.sh
	$(BIN)/python -m tools.check_lowest

benchmark: install
	$(BIN)/python -m tools.benchmarks

conformance: install
	$(BIN)/python -m tools.conformance

install: $(VENV)/installed

# torch's dependencies come from PyPI: Debian 12's pip rejects PyTorch's own copies of them.
$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || { \
		echo "The toolchain needs Python 3.11 to 3.13, and this is $$($(PYTHON) --version)." \
			"Name another, as in: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-deps torch==2.13.0 $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX))
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
