# Ray, which the tests use, has no build for a later Python than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
LOWEST := .venv/lowest
# Many tests wait for a process, so three fill two cores. Threads of their own would only get in each other's way.
# xdist would start the files with the fewest tests last, and those are the slowest.
PARALLEL := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= PYTEST_ADDOPTS="-n 3 --dist loadfile --no-loadscope-reorder $(PYTEST_ADDOPTS)"

.PHONY: demo test test-lowest lint

demo: .venv/installed
	$(BIN)/nightbridge demo

test: .venv/installed-dev
	$(PARALLEL) $(BIN)/pytest

test-lowest: $(LOWEST)/installed
	$(PARALLEL) $(LOWEST)/bin/pytest @tests/lowest.txt

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed

# open_clip brings torchvision, whose newest release would pull torch up with it. The test tools need not be old.
$(LOWEST)/installed: .venv/installed-dev
	$(BIN)/uv venv --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct -e '.[ray]' 'torchvision>=0.24'
	$(BIN)/uv pip install --python $(LOWEST) -e '.[test]'
	touch $@
