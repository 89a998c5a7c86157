#!/usr/bin/env bash
# Installs a finished build into a temporary prefix and uses it as an outside project would, through find_package and
# through pkg-config. The C++ samples of the manual are one such project.
set -euo pipefail

if [[ $# != 1 || ! -f $1/CMakeCache.txt ]]; then
  echo "usage: $0 BUILD_DIR (configured and built)" >&2
  exit 2
fi
build=$(cd "$1" && pwd)
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/prefix

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# Shows a command's output only if it fails.
quietly() {
  "$@" > "$scratch/log" 2>&1 || {
    cat "$scratch/log" >&2
    echo "install check failed: $*" >&2
    exit 1
  }
}

# The tools and flags are the build's own, so that a sanitized library links too.
cmake=$(cached CMAKE_COMMAND)

check_project() {
  local source=$1 binary=$scratch/build-${1//\//-} name options=()
  for name in CMAKE_MAKE_PROGRAM CMAKE_{C,CXX}_{COMPILER,FLAGS}; do
    options+=("-D$name=$(cached "$name")")
  done
  quietly "$cmake" -S "$scratch/$source" -B "$binary" -G "$(cached CMAKE_GENERATOR)" "${options[@]}" \
    -DCMAKE_PREFIX_PATH="$prefix"
  # Another installation on this machine must not stand in for a broken one.
  quietly grep -F "tilewright_DIR:PATH=$prefix/" "$binary/CMakeCache.txt"
  quietly "$cmake" --build "$binary" --parallel "$(getconf _NPROCESSORS_ONLN)"
  quietly "$(cached CMAKE_CTEST_COMMAND)" --test-dir "$binary" --output-on-failure --no-tests=error
  echo "find_package, $source: $(grep 'tests passed' "$scratch/log")"
}

check_pkg_config() {
  local libraries flags
  libraries=$prefix/$(cached CMAKE_INSTALL_LIBDIR)
  export PKG_CONFIG_LIBDIR=$libraries/pkgconfig PKG_CONFIG_PATH=
  quietly pkg-config --exact-version="$(cached CMAKE_PROJECT_VERSION)" --print-errors tilewright
  read -ra flags <<< "$(cached CMAKE_CXX_FLAGS) $(pkg-config --cflags --libs tilewright)"
  quietly "$(cached CMAKE_CXX_COMPILER)" -std=c++20 -include tilewright/tilewright.h "$scratch/examples/matmul.cc" \
    -o "$scratch/matmul" "${flags[@]}" -Wl,-rpath,"$libraries"
  quietly "$scratch/matmul"
  echo "pkg-config, $(cat "$scratch/log")"
}

# The installed tree is moved and the examples are copied, so that no path into the old places can go unnoticed.
quietly "$cmake" --install "$build" --prefix "$scratch/staged"
mv "$scratch/staged" "$prefix"
cp -R "$checkout/examples" "$scratch"
if grep -rIlF -e "$checkout/" -e "$build/" "$prefix" >&2; then
  echo "install check failed: the files above name the checkout or the build directory" >&2
  exit 1
fi

cp -R "$checkout/tests/install/samples" "$scratch"
# The provider's sample needs ONNX Runtime. It is a part of examples/onnxruntime/, which has a test of its own.
find "$checkout/README.md" "$checkout"/docs/*.md ! -name onnxruntime.md \
  -exec awk -v folder="$scratch/samples" -f "$scratch/samples/extract.awk" {} +

check_project samples
check_project examples
case $(cached TILEWRIGHT_COMPAT | tr '[:lower:]' '[:upper:]') in
  ON | TRUE | YES | Y | 1) check_project examples/compat ;;
  *) echo "find_package, examples/compat: skipped, because TILEWRIGHT_COMPAT is off" ;;
esac
if command -v pkg-config > /dev/null; then
  check_pkg_config
else
  echo "pkg-config: skipped, because it is not installed"
fi
