PYTHON ?= python3
BIN := .venv/bin
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal
CORE_TESTS := tests/core tests/memory_spaces tests/wrappers tests/rm/test_lite.py \
	tests/test_formats.py tests/test_project.py

.PHONY: demo test-quick test lint docs digests gpu-check

demo: .venv/core
	$(BIN)/python -m demo

# The core's tests, less those marked `heavy`, with no extra. As in CI, a skipped test fails.
test-quick: .venv/test
	CI=true $(PYTEST) -m "not heavy" $(CORE_TESTS)

test: .venv/dev
	$(PYTEST)

# After raising a track's revision.
digests: .venv/dev
	$(BIN)/python tests/support/revisions.py

gpu-check: .venv/dev
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest tests/test_gpu.py
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The PATH is for ruff, which lays out the signatures.
docs: .venv/docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open site/index.html, or run $(BIN)/mkdocs serve to search it too."

.venv/core: pyproject.toml | .venv/made
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/test: pyproject.toml | .venv/made
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	@touch $@ .venv/core

.venv/docs: pyproject.toml | .venv/made
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	@touch $@ .venv/core

.venv/dev: pyproject.toml tests/trainers.txt | .venv/made
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps --requirement tests/trainers.txt
	@touch $@ .venv/core .venv/test

.venv/made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "MemGym needs Python 3.11 or later. Try: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	@$(PYTHON) -m venv .venv || \
		{ echo "On Debian and Ubuntu, first run: sudo apt install python3-venv"; exit 1; }
	@touch $@
