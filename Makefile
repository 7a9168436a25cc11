PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
# A start takes twice as long without bytecode.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = uv pip install --quiet --python $(VENV) --constraint constraints.txt

.PHONY: demo serve test check test-targets test-sdk test-oldest test-platforms test-cluster test-image bench docs docs-output stubs pins

demo: $(VENV)/.svmd
	$(VENV)/bin/svmd demo

serve: $(VENV)/.svmd
	$(VENV)/bin/svmd serve

# Three workers keep two cores busy, since many tests wait for a server.
test: $(VENV)/.dev
	$(VENV)/bin/pytest -q -n 3

check: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	rm -rf build/docs && $(VENV)/bin/python scripts/reference.py build/docs
	for page in build/docs/*; do cmp $$page $${page#build/} || { echo "run: make docs"; exit 1; }; done
	buf lint
	rm -rf build/stubs && scripts/stubs.sh build/stubs
	cd build/stubs && for file in $$(find . -type f); do cmp $$file ../../$$file || exit 1; done

# The solver's property tests again: with bounds checks, then as compiled for AVX2 and for a generic processor.
PROPERTIES = $(VENV)/bin/pytest -q tests/solver/test_properties.py tests/solver/test_far_rows.py tests/solver/training/test_formulations.py
test-targets: $(VENV)/.dev
	NUMBA_BOUNDSCHECK=1 $(PROPERTIES) & checked=$$!; \
	{ [ "$$(uname -m)" != x86_64 ] || NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma $(PROPERTIES); } && \
	NUMBA_CPU_NAME=generic $(PROPERTIES) && wait $$checked

test-sdk: $(VENV)/.dev
	for end in lowest-direct highest; do \
	  uv venv --quiet --clear --python $(VENV)/bin/python .venv-sdk-$$end && \
	  uv pip install --quiet --python .venv-sdk-$$end --only-binary grpcio,numpy,protobuf --resolution $$end ./client || exit 1; done
	SDK_PYTHONS=".venv-sdk-lowest-direct/bin/python .venv-sdk-highest/bin/python" $(VENV)/bin/pytest -q tests/client/test_sdk.py

# The tests again, with each dependency at the oldest version that pyproject.toml allows.
test-oldest: $(VENV)/bin/uv
	mkdir -p build && uv venv --quiet --clear --python $(VENV)/bin/python .venv-oldest
	uv pip compile --quiet --python .venv-oldest --only-binary :all: --resolution lowest-direct --all-extras pyproject.toml > build/oldest.txt
	uv pip install --quiet --python .venv-oldest --constraint build/oldest.txt --editable '.[plot,cluster,onnx]' --group dev
	NUMBA_CACHE_DIR=$(abspath build/oldest-compiled) .venv-oldest/bin/pytest -q -n 2
	NUMBA_CACHE_DIR=$(abspath build/oldest-compiled) .venv-oldest/bin/pytest -q tests/cluster

# That the pinned dependencies have wheels wherever the README says that svmd installs.
PLATFORMS = x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc
test-platforms: $(VENV)/bin/uv
	for platform in $(PLATFORMS); do MACOSX_DEPLOYMENT_TARGET=14.0 \
	  uv pip compile --quiet --python-version $(PYTHON_VERSION) --python-platform $$platform --only-binary :all: \
	    --constraint constraints.txt pyproject.toml > /dev/null || exit 1; done

# Needs PostgreSQL's initdb, postgres and pg_basebackup, pgbouncer, and SeaweedFS's weed, on PATH.
test-cluster: $(VENV)/.dev
	$(VENV)/bin/pytest -q tests/cluster

test-image:
	scripts/test-image.sh

bench: $(VENV)/.bench
	$(VENV)/bin/python -m benchmarks $(ARGS)

# The reference pages, from the code.
docs: $(VENV)/.dev
	$(VENV)/bin/python scripts/reference.py docs

# The output that the README and the guides show under their examples.
docs-output: $(VENV)/.dev
	REWRITE_OUTPUT=1 $(VENV)/bin/pytest -q tests/docs/test_pages.py

stubs: $(VENV)/bin/uv
	scripts/stubs.sh .

pins: $(VENV)/bin/uv
	$(VENV)/bin/uv pip compile --quiet --upgrade --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate --all-extras --group dev pyproject.toml --output-file constraints.txt

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet uv

$(VENV)/.svmd: pyproject.toml constraints.txt | $(VENV)/bin/uv
	$(VENV)/bin/$(INSTALL) --editable . && touch $@

$(VENV)/.dev: $(VENV)/.svmd
	$(VENV)/bin/$(INSTALL) --editable '.[plot,cluster,onnx]' --group dev && touch $@

$(VENV)/.bench: $(VENV)/.svmd benchmarks/requirements.txt
	$(VENV)/bin/$(INSTALL) --requirement benchmarks/requirements.txt && touch $@
