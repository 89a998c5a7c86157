#!/usr/bin/env bash
# Builds the library and the aclnn front end with AddressSanitizer and with ThreadSanitizer, and runs the tests of
# streams, events, memory and executors under each.
# Usage: sanitize.sh [address] [thread]. SANITIZE_BUILD names a directory that keeps the builds.
set -euo pipefail
cd "$(dirname "$0")/../.."
(($# > 0)) || set -- address thread
builds=${SANITIZE_BUILD:-}
if [[ -z $builds ]]; then
  builds=$(mktemp -d)
  trap 'rm -rf "$builds"' EXIT
fi

for sanitizer; do
  build=$builds/$sanitizer
  # Tracking scopes keeps the kernels' vectors out of registers, which makes them several times slower to compile.
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DTILEWRIGHT_TESTS=ON -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-fsanitize=$sanitizer -fno-sanitize-address-use-after-scope -g1" > /dev/null
  cmake --build "$build" --parallel "$(getconf _NPROCESSORS_ONLN)" --target acl_runtime_test
  # ThreadSanitizer cannot see libgomp's barriers, so there each operator runs on its stream's thread alone.
  threads=2
  [[ $sanitizer != thread ]] || threads=1
  echo "-fsanitize=$sanitizer"
  OMP_NUM_THREADS=$threads OMP_WAIT_POLICY=passive "$build/tests/compat/acl_runtime_test" --gtest_brief=1
done
