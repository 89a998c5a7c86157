#!/usr/bin/env bash
# Builds with clang and a sanitizer into BUILD, and runs the checks that gain from it. It needs Debian's clang-14,
# libclang-rt-14-dev, libomp-14-dev and llvm-14.
#
#   sanitize.sh address BUILD   AddressSanitizer and UndefinedBehaviorSanitizer
#   sanitize.sh thread BUILD    ThreadSanitizer
#   sanitize.sh fuzz BUILD [LIBFUZZER OPTIONS]   both fuzzers, in the address build; they keep their corpora there
#
# With BUILD_ONLY=1 nothing is run.
set -euo pipefail
cd "$(dirname "$0")/.."
mode=$1
build=$2
export OMP_WAIT_POLICY=passive UBSAN_OPTIONS=print_stacktrace=1
# OpenMP's runtime is not instrumented. It tells ThreadSanitizer of its barriers instead.
export TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1"

# Usage: compile SANITIZER TARGET...
# Clang's precompiled headers hold paths, which a compiler cache must not carry to another checkout.
compile() {
  unset CCACHE_BASEDIR
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 \
    -DCMAKE_BUILD_TYPE=None -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_WERROR=ON -DTILEWRIGHT_SANITIZE="$1" \
    -DTILEWRIGHT_PRECOMPILE=ON -DCMAKE_CXX_FLAGS="-Xclang -fno-pch-timestamp"
  cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}" --target "${@:2}"
  [[ -z ${BUILD_ONLY:-} ]] || exit 0
}

if [[ $mode == fuzz ]]; then
  compile address plan_fuzzer aclnn_fuzzer
  for name in plan aclnn; do
    mkdir -p "$build/corpus/$name"
    "$build/tests/fuzz/${name}_fuzzer" -max_len=256 -len_control=0 -entropic=0 -timeout=20 -malloc_limit_mb=256 -verbosity=0 \
      -print_final_stats=1 -artifact_prefix="$build/$name-" "${@:3}" "$build/corpus/$name"
  done
else
  compile "$mode" differential_test threads_test pool_test acl_runtime_test
  TILEWRIGHT_TEST_CASES=${TILEWRIGHT_TEST_CASES:-2000} "$build/tests/differential_test" --gtest_brief=1
  TILEWRIGHT_TEST_CASES=1 "$build/tests/threads_test" --gtest_brief=1
  "$build/tests/pool_test" --gtest_brief=1
  "$build/tests/compat/acl_runtime_test" --gtest_brief=1
fi
