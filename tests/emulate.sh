#!/usr/bin/env bash
# Runs the C++ tests on CPUs that this x86-64 machine is not. It needs Debian's qemu-user, g++-aarch64-linux-gnu and
# googletest.
#
#   emulate.sh arm BUILD   cross-compiles into BUILD, and tests with and without the dot-product extension
#   emulate.sh x86 BUILD   tests the native build in BUILD on a CPU without AVX, and on one without AVX-512
#
# Emulated floats are hundreds of times slower, so each test draws few problems and those at model sizes are left out.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$2
jobs=$(getconf _NPROCESSORS_ONLN)
export TILEWRIGHT_TEST_CASES=${TILEWRIGHT_TEST_CASES:-3} OMP_WAIT_POLICY=passive
export GTEST_FILTER=${GTEST_FILTER:--*ModelShapes*:*Accuracy*:HardCases.*}

# Usage: run_on EMULATOR CPU PROGRAM...
run_on() {
  echo "$1 -cpu $2"
  printf "$build/tests/%s_test\n" "${@:3}" | xargs -P "$jobs" -I{} "$1" -cpu "$2" {} --gtest_brief=1
}

operators=(matmul trans_data conv3d conv3d_routes conv3d_winograd conv3d_fused conv3d_tile conv_transpose3d group_norm swin
  swin_block)
if [[ $1 == arm ]]; then
  cmake -S . -B "$build" -G Ninja --log-level=ERROR -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DTILEWRIGHT_WERROR=ON \
    -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_PRECOMPILE=ON -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest
  cmake --build "$build" --parallel "$jobs" --target {core,threads,machine,cker}_test "${operators[@]/%/_test}"
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
  run_on qemu-aarch64 neoverse-n1 "${operators[@]}" core threads machine compat/cker
  run_on qemu-aarch64 cortex-a53 machine matmul swin
else
  # The kernels have run natively. What is left to show is that no operator reaches one that the CPU lacks.
  export TILEWRIGHT_TEST_READABLE_GUARD=1
  for cpu in Nehalem max; do TILEWRIGHT_TEST_CASES=300 run_on qemu-x86_64 $cpu differential; done
  for cpu in Nehalem max; do run_on qemu-x86_64 $cpu machine; done
fi
