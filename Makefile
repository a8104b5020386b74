PYTHON ?= python3
DEV := .venv/bin
CORE := .venv-core-$(notdir $(PYTHON))
OLDEST_EXTRAS ?= dask,ffmpeg,jax,lilcom,numba,plot,test-s3,tfds
PYTEST := pytest -q -n auto --maxprocesses 8 --dist worksteal
# The tests of what differs between releases of Python: threads, forks, pickles, tars and text.
CORE_TESTS ?= $(addprefix tests/,basics cli execution index jobs loader parallel sources stored)

# Modules are compiled when they are first imported, and not again in each process that tests start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-core test-oldest test-installs check docs bench programs clean

demo: .venv-demo/installed
	.venv-demo/bin/agnostic-loader demo

test: .venv/installed
	$(DEV)/$(PYTEST) -m 'not slow'

test-slow: .venv/installed
	$(DEV)/$(PYTEST) -m slow

# With no framework installed. Tests that need one, or another extra, skip.
test-core: $(CORE)/installed
	$(CORE)/bin/$(PYTEST) -r fE $(CORE_TESTS)

# The workflows in end_to_end/ call no dependency that the other tests do not.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST) -m 'not slow or dask' -r fE --ignore tests/end_to_end

test-installs: .venv/installed
	$(DEV)/python scripts/check_installs.py

check: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy -p agnostic_loader
	$(DEV)/python scripts/check_imports.py

# The manual and the API reference, as a site in site/.
docs: .venv-docs/installed
	.venv-docs/bin/python scripts/build_site.py
	.venv-docs/bin/zensical build --clean --strict

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/throughput.py

# Real Kaldi, and SeaweedFS as a real S3 server. The tests that need them skip without.
programs: .programs/installed

.programs/installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.programs --channel conda-forge 'kaldi=5.5=cpu*' 'seaweedfs>=4.18'
	touch $@

clean:
	rm -rf .programs .venv .venv-* .cache build site *.egg-info

.venv-demo/installed: REQUIREMENTS := -e '.[numba]'
.venv/installed: REQUIREMENTS := -e '.[dev]'
$(CORE)/installed: REQUIREMENTS := -e '.[test]'
.venv-oldest/installed: REQUIREMENTS := -e '.[test,$(OLDEST_EXTRAS)]' -c .venv-oldest/bounds.txt
.venv-oldest/installed: .venv-oldest/bounds.txt
.venv-docs/installed: REQUIREMENTS := -e '.[docs]'
.venv-bench/installed: REQUIREMENTS := -e '.[ffmpeg,jax,lilcom,numba,plot,test,test-s3,tfds]' -r benchmarks/requirements.txt
.venv-bench/installed: benchmarks/requirements.txt .venv-bench/ffmpeg/lib | .programs/installed

# SPDL and torchcodec need FFmpeg's shared libraries. Later builds need a very new libstdc++.
.venv-bench/ffmpeg/lib:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge 'ffmpeg=5.*=lgpl*'

.venv-oldest/bounds.txt: pyproject.toml
	mkdir -p .venv-oldest
	$(PYTHON) scripts/lower_bounds.py > $@

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --no-compile --disable-pip-version-check $(REQUIREMENTS)
	touch $@
