# Sets up the rivals, builds the C++ workers and runs the benchmark. `make bench` at the top calls it after building the
# library; call it directly to time a library that is already built. Paths must be absolute.
BUILD ?= $(abspath ../build)
INCLUDE ?= $(abspath ../include)
RIVALS ?= $(abspath ../build-rivals)
PYTHON ?= $(abspath ../.venv/bin/python)
CONDA ?= $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))
CLANG_TIDY ?= clang-tidy-22
ARGS ?=

ASCENDC := $(abspath ../compat/ascendc/include)
OUT := $(BUILD)/bench
FLAGS := -std=c++20 -O2 -fopenmp -Wall -Wextra -I$(INCLUDE) -I$(ASCENDC) -idirafter $(RIVALS)/include
LIBXSMM := $(shell $(CXX) -E -x c++ -include libxsmm.h /dev/null >/dev/null 2>&1 && echo libxsmm)
ONEDNN := $(if $(wildcard $(RIVALS)/include/dnnl.hpp),onednn)
# The rivals' Python loads the extension that was built for ours.
PYTHON_VERSION = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')

.PHONY: run workers tidy

run: workers
	@cd .. && $(PYTHON) -m bench --workers $(OUT) --rivals $(RIVALS) $(value ARGS)

workers: $(addprefix $(OUT)/,tilewright memcpy onednn $(LIBXSMM)) $(RIVALS)/models-ready

# A rival's file is checked only where its headers are installed.
tidy:
	$(CLANG_TIDY) --quiet $(patsubst %,workers/%.cc,serve tilewright memcpy $(ONEDNN) $(LIBXSMM)) -- $(FLAGS)

# OpenVINO and NNCF come without their dependencies, which leaves out their telemetry.
$(RIVALS)/ready:
	$(if $(CONDA),,$(error The rivals come from conda-forge: install micromamba, mamba or conda))
	test -d $(RIVALS)/conda-meta || $(CONDA) create --yes --quiet --prefix $(RIVALS) --override-channels \
		--channel conda-forge python=$(PYTHON_VERSION) pip pytorch-cpu onednn
	$(RIVALS)/bin/python -m pip install --quiet ml_dtypes onnx onnxruntime
	$(RIVALS)/bin/python -m pip install --quiet --no-deps openvino
	touch $@

$(RIVALS)/models-ready: $(RIVALS)/ready
	$(RIVALS)/bin/python -c 'import torchvision' 2>/dev/null || $(CONDA) install --yes --quiet --prefix $(RIVALS) \
		--override-channels --channel conda-forge pytorch-cpu torchvision
	$(RIVALS)/bin/python -m pip install --quiet diffusers dynamic-network-architectures einops monai pytorchvideo \
		safetensors timm transformers psutil pydot rich scikit-learn tabulate
	$(RIVALS)/bin/python -m pip install --quiet --no-deps nncf
	touch $@

$(OUT)/%.o: workers/%.cc workers/serve.h
	@mkdir -p $(OUT)
	$(CXX) $(FLAGS) $(CXXFLAGS) -c $< -o $@

$(OUT)/tilewright.o: workers/ascendc.h $(wildcard $(INCLUDE)/tilewright/*.h $(ASCENDC)/ascendc/*.h)
$(OUT)/onednn.o: $(RIVALS)/ready

$(OUT)/tilewright: $(BUILD)/src/libtilewright.a
$(OUT)/onednn: LIBS := -L$(RIVALS)/lib -Wl,-rpath,$(RIVALS)/lib -ldnnl
$(OUT)/libxsmm: LIBS := -lxsmm -lxsmmnoblas -ldl
$(addprefix $(OUT)/,tilewright memcpy onednn libxsmm): %: %.o $(OUT)/serve.o
	$(CXX) -fopenmp $^ $(LIBS) -o $@
