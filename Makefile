PYTHON ?= python3
DEV := .venv/bin

.PHONY: demo test test-slow check bench clean

demo: .venv-demo/installed
	.venv-demo/bin/agnostic-loader demo

test: .venv/installed
	$(DEV)/pytest -q -m 'not slow'

test-slow: .venv/installed
	$(DEV)/pytest -q -m slow

check: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy -p agnostic_loader
	$(DEV)/python scripts/check_imports.py

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/throughput.py

clean:
	rm -rf .venv .venv-demo .venv-bench build *.egg-info

.venv-demo/installed: REQUIREMENTS := -e .
.venv/installed: REQUIREMENTS := -e '.[dev]'
.venv-bench/installed: REQUIREMENTS := -e . -r benchmarks/requirements.txt
.venv-bench/installed: benchmarks/requirements.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet $(REQUIREMENTS)
	touch $@
