# Each target first creates .venv and installs into it, again whenever the requirements change.
# PYTHON picks the interpreter, and ARGS adds flags: make train ARGS="--seed 3"
PYTHON ?= python3
BIN := .venv/bin
CHECK_VERSION := import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit( \
	"tf_hrl is tested on Python 3.11 to 3.13, not %d.%d. Try: make PYTHON=python3.11" \
	% sys.version_info[:2])

.PHONY: install train test test-slow lint validate gpu-check
.DELETE_ON_ERROR:

install: .venv/.installed

train: install
	$(BIN)/python scripts/train.py --gin_file hiro_point_maze $(ARGS)

# One file's tests stay on one worker, so that they share their compiled graphs.
test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slow: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

lint: install .venv-mypy/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.venv-mypy/bin/mypy

validate: install
	$(BIN)/python scripts/sweep.py --quick $(ARGS)

gpu-check: install
	$(BIN)/python -m pip install --constraint requirements.txt --editable ".[gpu]"
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

.venv/.installed: requirements.txt setup.py | .venv/bin/python
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	touch $@

.venv-mypy/.installed: requirements-mypy.txt | .venv-mypy/bin/python
	.venv-mypy/bin/python -m pip install --requirement requirements-mypy.txt
	touch $@

.venv/bin/python .venv-mypy/bin/python:
	@$(PYTHON) -c '$(CHECK_VERSION)'
	$(PYTHON) -m venv $(@:/bin/python=)
