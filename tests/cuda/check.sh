#!/usr/bin/env bash
# check.sh BUILD: builds the CUDA back end, and tests and times it on the GPU. It downloads nothing. It needs nvcc,
# compute-sanitizer, cuobjdump, CMake, Ninja, and a Python with NumPy, PyTorch, nanobind and pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$(realpath -m "$1")
python=${PYTHON:-python3}

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# The checks run side by side, and finish() fails if any of them did.
started=()
start() {
  "$@" &
  started+=($!)
}
finish() {
  local job status=0
  for job in "${started[@]}"; do wait "$job" || status=$?; done
  return $status
}

step "Build"
# A process can hold one cuDNN, so PyTorch's own is preferred.
packages=$("$python" -c 'import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])')
has_gtest=$(pkg-config --exists gtest && echo ON || echo OFF)
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DTILEWRIGHT_CUDA=ON -DTILEWRIGHT_PYTHON=ON \
  -DTILEWRIGHT_PRECOMPILE=ON -DTILEWRIGHT_EXAMPLES=ON -DTILEWRIGHT_TESTS="$has_gtest" \
  -DCUDNN_ROOT="$packages/nvidia/cudnn" -DPython_EXECUTABLE="$("$python" -c 'import sys; print(sys.executable)')"
targets=(tilewright_python cuda_example aclnn_example)
[[ $has_gtest == OFF ]] || targets+=(cuda_test)
cmake --build "$build" --target "${targets[@]}"
mkdir -p "$build/package"
cp -r python/tilewright "$build/package"
cmake --install "$build" --component python --prefix "$build/package"
export PYTHONPATH=$build/package

step "Tests and compute-sanitizer"
start tests/cuda/disassembly.sh "$build"
start "$build/examples/cuda_example"
start env TILEWRIGHT_ACL_DEVICE=cuda "$build/examples/compat/aclnn_example"
start "$python" -m pytest -q tests/cuda/test_torch_gpu.py
[[ $has_gtest == OFF ]] || start "$build/tests/cuda/cuda_test" --gtest_brief=1
# Without PyTorch's cache, each tensor is an allocation whose ends the tool knows. Only our kernels are checked, since
# cuBLASLt reads the whole word that holds a tensor's last element.
sanitize=(env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --report-api-errors no
  --kernel-name kns=tilewright)
start "${sanitize[@]}" --tool memcheck "$python" -m pytest -q tests/cuda/test_torch_gpu.py \
  -k 'not graph and not stream and not borrowed'
for tool in memcheck racecheck; do
  start "${sanitize[@]}" --tool $tool "$python" -m bench.gpu --batch 1 --no-timing --only layout,unet-first,ln-qkv,attention
done
[[ $has_gtest == OFF ]] || start "${sanitize[@]}" --tool memcheck "$build/tests/cuda/cuda_test" --gtest_brief=1
finish

step "Benchmark"
"$python" -m bench.gpu

step "Passed"
