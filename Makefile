PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-all

demo: .venv/.base
	$(BIN)/seqrl demo

test: SELECT := -m "not slow"
test test-all: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(SELECT)

# Without a GPU, prefer torch's CPU build, a tenth of the size: from pip's own sources, else from
# PyTorch's index. If neither offers one, the last line installs the ordinary build.
CPU_TORCH := $(shell grep '^torch==' constraints.txt)+cpu
.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	command -v nvidia-smi >/dev/null || $(PIP) --no-deps '$(CPU_TORCH)' 2>/dev/null || \
		$(PIP) --no-deps --retries 0 --timeout 10 '$(CPU_TORCH)' \
			--index-url https://download.pytorch.org/whl/cpu 2>/dev/null || true
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable '.[dev]'
	touch $@
