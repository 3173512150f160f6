PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Installing compiles the kernels.
KERNELS := $(wildcard engine/compiled/*.[ch])

.PHONY: demo test lint llama

# With no terminal there is nobody to type, so the sample's own script plays.
demo: $(VENV)/.product
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/graphdbg planted_nan; \
	else $(BIN)/graphdbg planted_nan --batch --echo -x sample_graphs/planted_nan.gdb; fi

test: $(VENV)/.tools
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

# Enough of llama.cpp for the tests, unoptimised: it builds in minutes less, and runs slowly.
llama: $(VENV)/.tools
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.ci/llama-lean.cmake \
	-DCMAKE_C_FLAGS_RELEASE=-DNDEBUG -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG" \
	$(BIN)/python -m pip install --quiet --no-cache-dir --editable '.[llama]'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"graphdbg needs Python 3.11 or newer; name one as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.tools: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.product
