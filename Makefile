# h5py and pyFFTW have no wheels for Python 3.15 yet, so .python-version selects the interpreter.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint check-wheel

demo: .venv/installed
	$(BIN)/gnssrx demo -o gnssrx-demo --force

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: .venv/installed-dev
	$(BIN)/python .ci/check_wheel.py

.venv/created: .python-version
	@$(PYTHON) -c "" 2>/dev/null || { \
	  echo "$(PYTHON) was not found. Install Python $$(cat .python-version), or run: make PYTHON=/path/to/python" >&2; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/installed: pyproject.toml .venv/created
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml .venv/created
	$(BIN)/python -m pip install -q -e ".[dev,neural,cluster]"
	touch $@ .venv/installed
