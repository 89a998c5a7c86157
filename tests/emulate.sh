#!/usr/bin/env bash
# Runs the C++ tests on CPUs that this x86-64 machine is not. It needs Debian's qemu-user, g++-aarch64-linux-gnu and
# googletest.
#
#   emulate.sh arm BUILD [TEST...]   cross-compiles into BUILD, and tests with and without the dot-product extension
#   emulate.sh x86 BUILD             tests the native build in BUILD on a CPU without AVX, and on one without AVX-512
#   emulate.sh wide BUILD            tests that build's routines on plain C++ kernels of AVX-512's shape
#
# Emulated floats are hundreds of times slower, so most of the work is left to the differential tester, whose problems
# are small. TEST names further programs, such as conv3d_winograd; each takes up to two minutes.
# With BUILD_ONLY=1, `arm` runs nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$2
jobs=$(getconf _NPROCESSORS_ONLN)
export OMP_WAIT_POLICY=passive GTEST_FILTER=${GTEST_FILTER:--*ModelShapes*:*Accuracy*:HardCases.*}

# Usage: run_on EMULATOR CPU:PROGRAM:CASES...
run_on() {
  local run cpu program cases
  for run in "${@:2}"; do
    IFS=: read -r cpu program cases <<< "$run"
    echo "TILEWRIGHT_TEST_CASES=$cases $1 -cpu $cpu $build/tests/${program}_test --gtest_brief=1"
  done | xargs --verbose -P "$jobs" -L 1 env
}

if [[ $1 == arm ]]; then
  programs=(matmul trans_data core machine compat/cker "${@:3}")
  targets=("${programs[@]##*/}" differential)
  cmake -S . -B "$build" -G Ninja --log-level=ERROR -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DTILEWRIGHT_WERROR=ON \
    -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_PRECOMPILE=ON -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest
  cmake --build "$build" --parallel "$jobs" --target "${targets[@]/%/_test}"
  [[ -z ${BUILD_ONLY:-} ]] || exit 0
  export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
  # From 5000 problems on, the tester also fails if a kernel never ran.
  mapfile -t runs < <(printf 'neoverse-n1:%s:3\n' "${programs[@]}")
  run_on qemu-aarch64 neoverse-n1:differential:5000 "${runs[@]}" cortex-a53:{differential:500,machine:3}
elif [[ $1 == wide ]]; then
  cmake --build "$build" --parallel "$jobs" --target wide_test
  seq 0 $((jobs - 1)) | GTEST_TOTAL_SHARDS=$jobs xargs -P "$jobs" -I % \
    env GTEST_SHARD_INDEX=% "$build/tests/wide_test" --gtest_brief=1
else
  # The kernels have run natively. What is left to show is that no operator reaches one that the CPU lacks.
  export TILEWRIGHT_TEST_READABLE_GUARD=1
  run_on qemu-x86_64 {Nehalem,max}:{differential:300,machine:3}
fi
