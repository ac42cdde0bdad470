PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS ?= protos
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: fuzz test test-compose test-docs test-examples test-online test-pytorch
.PHONY: benchmarks lint protos check-protos constraints

# Exit status 1 means that the campaign found bugs, which is what this target is for.
fuzz: $(VENV)/.base
	$(BIN)/diffbench fuzz --seconds 60 || [ $$? -eq 1 ]

# With worksteal a file's tests mostly stay in one process, and its services start once. Tests of
# hangs and outages mostly wait, so two workers would leave a quarter of two cores idle.
test: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist worksteal

# Builds the images, and tests the stack of compose.yaml on a Docker engine.
test-compose: $(VENV)/.dev
	$(BIN)/pytest -rs tests/compose

# Runs the commands and the code in the docs.
test-docs: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadgroup tests/docs

# The tool in Rust needs cargo, and the commands of docs/clients.md need grpcurl.
test-examples: $(VENV)/.dev
	$(BIN)/pytest -rs tests/examples

# These download packages and real models.
test-online: $(VENV)/.dev
	$(BIN)/pytest -n 2 tests/online

# PyPI's torch is a 3 GB download.
test-pytorch: $(VENV)/.pytorch
	$(BIN)/pytest tests/pytorch

# About two hours, on a machine that is otherwise idle.
benchmarks: $(VENV)/.pytorch
	$(BIN)/python -m benchmarks

lint: $(VENV)/.dev check-protos
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint

protos: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -I protos \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) protos/diffbench/v1/*.proto

check-protos: $(VENV)/.dev
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(MAKE) -s protos STUBS="$$fresh" && \
	diff -rq -x '*.proto' -x '__*' -x py.typed "$$fresh" protos || \
	{ echo "The stubs are stale: run make protos."; exit 1; }

# Pins the newest versions that pyproject.toml allows.
constraints:
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(PYTHON) -m venv "$$fresh" && \
	"$$fresh/bin/pip" install -q -e '.[dev,all]' && \
	"$$fresh/bin/pip" freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.base

$(VENV)/.pytorch: $(VENV)/.dev
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[pytorch]'
	@touch $@
