#!/usr/bin/env bash
# Installs the provider, and builds and runs the C++ example against it.
set -euo pipefail

if [[ $# != 3 ]]; then
  echo "usage: $0 BUILD ONNXRUNTIME_PREFIX PYTHON" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --component onnxruntime --prefix "$scratch/prefix"
# conda-forge's library needs its own, newer, libstdc++.
cmake -S "$here/../../examples/onnxruntime" -B "$scratch/build" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$2" \
  -DCMAKE_EXE_LINKER_FLAGS="-L$2/lib -Wl,-rpath,$2/lib"
cmake --build "$scratch/build"
PYTHONPATH=$here "$3" -c 'import sys, numpy, onnx_support
sys.stdout.buffer.write(onnx_support.small_net(numpy.random.default_rng(0), free=(2, 3, 4)))' > "$scratch/net.onnx"
"$scratch/build/run_model" "$scratch"/prefix/lib*/libtilewright_onnxruntime.so "$scratch/net.onnx" | tee "$scratch/log"
# Equal bits would mean that ONNX Runtime ran both.
! grep -q 'difference 0.0e' "$scratch/log"
