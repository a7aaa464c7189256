PYTHON ?= python3
# The torch that a new environment gets. Any from 2.10 on works.
TORCH ?= torch==2.13.0
# Processes that share the test files. With 0 pytest runs them itself, as it must on a GPU, whose
# memory the largest cases fill.
WORKERS ?= $(if $(shell command -v nvidia-smi),0,2)
BIN := .venv/bin
PYTEST = OMP_WAIT_POLICY=passive PYTHONPATH=$(CURDIR)/.ci/python $(BIN)/pytest --numprocesses $(WORKERS)
READY := .venv/.ready
CXX_SOURCES = $(shell find kernels src -type f -regex '.*\.\(h\|cuh\|cu\|cpp\)')

.PHONY: demo test test-slow test-claims test-wheel test-versions lint format sanitize setup nvcc

demo: setup
	$(BIN)/samebits demo

test: setup
	$(PYTEST) --dist loadfile -m 'not claims and not slow'

test-slow: setup
	$(PYTEST) --dist loadfile -m slow

test-claims: setup
	$(PYTEST) tests/test_evidence.py -m claims

test-wheel: setup
	.ci/wheel

test-versions: setup
	.ci/versions highest
	.ci/versions lowest-direct

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/types
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/samebits check

format: setup
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CXX_SOURCES)
	$(BIN)/samebits sync

# Without torch's cache every tensor is an allocation of its own, so memcheck sees each overrun.
# Importing torch can outlast the time that the sanitizer waits for a first CUDA call.
# Under racecheck, cuBLAS's kernels for Hopper fault unless they are checked too.
sanitize: setup
	for tool in memcheck 'racecheck --kernel-name kns=nvjet'; do \
	  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	    --launch-timeout 300 --target-processes application-only --kernel-name kns=samebits \
	    $(BIN)/pytest tests/ops -m 'gpu and not provokes and not heavy' || exit 1; \
	done

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	if command -v nvidia-smi >/dev/null; then $(MAKE) nvcc; fi
	touch $@

# Installs NVIDIA's compiler wheels, unless an nvcc that fits torch is at hand.
nvcc:
	$(BIN)/python -c 'import torch; from samebits.build.toolchain import find_nvcc; \
	  find_nvcc(torch.version.cuda)' 2>/dev/null || $(BIN)/pip install --quiet --editable '.[nvcc]'
