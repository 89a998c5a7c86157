# `make run` and `make test` need only a C++20 compiler and Python 3.10 or later. Everything else goes into .venv.
# The targets that need PyTorch put it and the model libraries, about 8 GB, into .venv-torch.
PYTHON ?= python3
BUILD ?= build
CMAKE_FLAGS ?=
# Before version 22, most of clang-tidy's time goes into the standard headers. It borrows the compiler's omp.h.
CLANG_TIDY ?= clang-tidy-22 --extra-arg=-idirafter$(shell $(CXX) -print-file-name=include)
TIDY_CXX ?= clang++-22
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

# Found before .venv joins the path.
USER_PYTHON := $(shell command -v $(PYTHON))
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

SOURCES = $(shell git ls-files '*.c' '*.cc' '*.cu')
HEADERS = $(shell git ls-files '*.h')
FOREIGN = $(if $(filter x86_64,$(shell uname -m)),src/cpu/kernels/neon/%,src/cpu/kernels/avx%)
CONFIGURE = $(BIN)/cmake -S . -G Ninja --log-level=WARNING -DTILEWRIGHT_PRECOMPILE=ON -DTILEWRIGHT_PYTHON=ON \
	-DPython_EXECUTABLE=$(BIN)/python -DCMAKE_INCLUDE_PATH=$(ONNXRUNTIME)/include/onnxruntime/core/session $(CMAKE_FLAGS)
# conda-forge's ONNX Runtime, for its headers and for the C++ example. Once it is there, every build has the provider.
ONNXRUNTIME := $(CURDIR)/build-onnxruntime
CONDA ?= $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))
EVERYTHING := -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_EXAMPLES=ON
# The package is installed as editable and without its extension. That comes from $(BUILD), so that C++ and Python
# share one build of the library.
INSTALL = -m pip install --quiet --disable-pip-version-check --config-settings=wheel.cmake=false --editable
PYTEST = OMP_WAIT_POLICY=passive $(1)/bin/pytest --numprocesses $(JOBS) --maxprocesses 4

.PHONY: run segment test test-all test-torch onnxruntime test-onnxruntime test-cpp soak bench bench-deployed bench-scans wheels gpu-check lint format clean package everything configure-all
.NOTPARALLEL:

run: package
	$(BIN)/tilewright demo

segment: package .venv-torch/stamp
	.venv-torch/bin/python -m bench.scans.demo $(BUILD)/segment

test: test-cpp
	$(call PYTEST,.venv)

test-all: test-cpp test-torch

test-torch: package .venv-torch/stamp
	$(call PYTEST,.venv-torch) --no-skips $(value ARGS)

onnxruntime: $(ONNXRUNTIME)/stamp configure-all package

# With the newest ONNX Runtime and PyTorch's exporters, then with the oldest and no PyTorch, then from C++. The oldest's
# own results for some pools and transposed convolutions are wrong, so they cannot judge ours.
test-onnxruntime: onnxruntime .venv-torch/stamp .venv-onnxruntime/stamp
	$(call PYTEST,.venv-torch) tests/onnxruntime
	$(call PYTEST,.venv-onnxruntime) tests/onnxruntime --ignore tests/onnxruntime/test_exported.py \
		-k "not (random_nodes and (pool or conv_transpose))"
	tests/onnxruntime/example.sh $(BUILD) $(ONNXRUNTIME) .venv-onnxruntime/bin/python

test-cpp: everything
	$(BIN)/ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	tests/install/check.sh $(BUILD)

# About two hours and 9 GB. The fuzzers need clang; see tests/sanitize.sh.
SOAK_SEED ?= 0
SOAK_PROBLEMS ?= 1000000
SOAK_PROGRAMS ?= 100000
FUZZ_SECONDS ?= 600
soak: configure-all package .venv-torch/stamp
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS) --target differential_test huge_tensors_test
	OMP_WAIT_POLICY=passive TILEWRIGHT_TEST_SEED=$(SOAK_SEED) TILEWRIGHT_TEST_CASES=$(SOAK_PROBLEMS) \
		$(BUILD)/tests/differential_test
	TILEWRIGHT_TEST_SEED=$(SOAK_SEED) TILEWRIGHT_TEST_CASES=$(SOAK_PROGRAMS) $(call PYTEST,.venv-torch) --no-skips \
		tests/python/test_call_sequences.py tests/python/test_torch_programs.py
	$(BUILD)/tests/huge_tensors_test
	tests/sanitize.sh fuzz $(BUILD)/address -max_total_time=$(FUZZ_SECONDS)

# bench/README.md describes ARGS.
bench: package
	@$(MAKE) --no-print-directory -C bench BUILD=$(abspath $(BUILD)) PYTHON=$(BIN)/python
	$(if $(value ARGS),,@$(MAKE) --no-print-directory bench-deployed bench-scans)

bench-deployed: package .venv-torch/stamp
	OMP_NUM_THREADS=2 .venv-torch/bin/python -m bench.deployed $(value ARGS)

bench-scans: package .venv-torch/stamp
	.venv-torch/bin/python -m bench.scans $(value ARGS)

# ARGS may choose, as in "--platform windows --python 3.12".
wheels: .venv/wheels.stamp $(ONNXRUNTIME)/stamp
	$(BIN)/python wheels/build.py --conda $(CONDA) --onnxruntime $(ONNXRUNTIME)/include/onnxruntime/core/session \
		--build $(BUILD)/wheels --output dist $(value ARGS)

gpu-check:
	PYTHON=$(USER_PYTHON) tests/cuda/check.sh $(BUILD)/gpu

# clang-tidy reads only its own compiler's precompiled headers. Nothing is linked, so GCC's OpenMP will do.
lint: .venv/lint.stamp $(ONNXRUNTIME)/stamp
	$(CONFIGURE) -B $(BUILD)/tidy $(EVERYTHING) -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_CXX_SCAN_FOR_MODULES=OFF \
		-DCMAKE_CXX_COMPILER=$(TIDY_CXX) -DCMAKE_CXX_COMPILER_LAUNCHER= -DOpenMP_CXX_FLAGS=-fopenmp \
		-DOpenMP_CXX_LIB_NAMES=gomp -DOpenMP_gomp_LIBRARY=$(shell $(CXX) -print-file-name=libgomp.so)
	ninja -C $(BUILD)/tidy -t targets all | grep -o '^[^:]*\.pch' | xargs ninja -C $(BUILD)/tidy
	@$(BIN)/clang-format --dry-run --Werror $(SOURCES) $(HEADERS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@printf '%s\n' $(filter-out bench/workers/% src/cuda/nvidia/% examples/cuda.cc examples/onnxruntime/% tests/wheels/% $(FOREIGN),$(SOURCES)) \
		| xargs -P $(JOBS) -n 1 $(CLANG_TIDY) -p $(BUILD)/tidy --quiet
	$(CLANG_TIDY) --quiet examples/onnxruntime/run_model.cc -- -std=c++17 -isystem $(ONNXRUNTIME)/include/onnxruntime/core/session
	$(CLANG_TIDY) --quiet tests/wheels/*.c -- --target=x86_64-windows-gnu
	@$(MAKE) --no-print-directory -C bench tidy CLANG_TIDY='$(CLANG_TIDY)'

format: .venv/lint.stamp
	@$(BIN)/clang-format -i $(SOURCES) $(HEADERS)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

clean:
	rm -rf $(BUILD) $(ONNXRUNTIME) .venv .venv-torch .venv-onnxruntime python/tilewright/*.so

everything: configure-all package
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS)

# Makes `import tilewright` work in .venv.
package: $(BUILD)/build.ninja
	$(BIN)/cmake --build $(BUILD) --parallel $(JOBS) --target tilewright_python
	$(BIN)/cmake --install $(BUILD) --component python --prefix python

configure-all: .venv/dev.stamp
	$(CONFIGURE) -B $(BUILD) $(EVERYTHING)

$(BUILD)/build.ninja: .venv/dev.stamp
	$(CONFIGURE) -B $(BUILD)

.venv/dev.stamp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) '.[dev]'
	touch $@

.venv/lint.stamp: .venv/dev.stamp
	$(BIN)/python $(INSTALL) '.[lint]'
	touch $@

.venv/wheels.stamp: .venv/dev.stamp
	$(BIN)/python $(INSTALL) '.[wheels]'
	touch $@

.venv-torch/stamp: pyproject.toml
	$(USER_PYTHON) -m venv .venv-torch
	.venv-torch/bin/python $(INSTALL) '.[dev,models,onnxruntime,scans]' --no-compile
	touch $@

.venv-onnxruntime/stamp: pyproject.toml
	$(USER_PYTHON) -m venv .venv-onnxruntime
	.venv-onnxruntime/bin/python $(INSTALL) '.[onnxruntime]' 'onnxruntime==1.23.0' onnx pytest pytest-xdist
	touch $@

$(ONNXRUNTIME)/stamp:
	$(if $(CONDA),,$(error ONNX Runtime's headers come from conda-forge: install micromamba, mamba or conda))
	$(CONDA) create --yes --quiet --prefix $(ONNXRUNTIME) --override-channels --channel conda-forge \
		'onnxruntime-cpp[version=">=1.23",build="*cpu"]'
	touch $@
