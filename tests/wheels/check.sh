#!/usr/bin/env bash
# check.sh PLATFORM PYTHON [quick]: tries a wheel that `make wheels` has built, as far as an x86-64 Linux machine can.
#
#   linux-x86_64    audits it, and uses it in a new environment with no compiler
#   linux-aarch64   audits it, and runs the operators' tests under qemu
#   windows         runs the C++ and Python tests under Wine, and compares a scan's labels with those on Linux
#   macos           checks that it needs only Python and the system
#
# It needs `make package .venv-torch/stamp`, micromamba, and Debian's wine, googletest, qemu-user, libc6-arm64-cross
# and llvm-14.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD platform=$1 version=$2 quick=${3:-}
build=$checkout/${BUILD:-build}/wheels/$platform
home=$build/test$version
PATH=$checkout/.venv/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tests=$checkout/tests/python
operator_tests=("$tests"/test_{arrays,conv3d,conv3d_fused,conv_transpose3d,graph,group_norm,matmul,swin,swin_block,trans_data}.py)
pytest=(-m pytest --quiet -p no:cacheprovider)

find_wheel() {
  wheel=$(echo "$checkout"/dist/*-cp"${version/./}"-*"$1".whl)
  [[ $wheel != *abi3* ]] || abi3audit --strict "$wheel"
}

# Usage: install CONDA_PLATFORM TRIPLE PACKAGES_FOLDER REQUIREMENT...
install() {
  [[ -d $home ]] || micromamba create --yes --quiet --prefix "$home" --platform "$1" --override-channels \
    --channel conda-forge "python=$version"
  uv pip install --quiet --python "$checkout/.venv/bin/python" --target "$home/$3" --python-platform "$2" \
    --python-version "$version" --reinstall-package tilewright pytest hypothesis "${@:4}"
}

audit() {
  auditwheel show "$wheel" | tr '\n' ' ' | grep -E 'consistent with the following platform tag: +"manylinux_2_(1.|2[0-8])_'
}

# Usage: same_labels PYTHON...
same_labels() {
  mkdir "$scratch/Müller 扫描" && cd "$scratch/Müller 扫描"
  "$checkout/.venv-torch/bin/python" "$checkout/tests/wheels/labels.py" write
  for scan in scan-é.*; do
    "$@" -m tilewright segment -i "$scan" -o "wheel-é.${scan#*.}" -m model -f 0 --disable_tta
  done
  "$checkout/.venv-torch/bin/python" "$checkout/tests/wheels/labels.py" compare
}

case $platform in
  linux-x86_64)
    find_wheel manylinux_2_28_x86_64
    audit
    install linux-64 x86_64-manylinux_2_28 "lib/python$version/site-packages" "${wheel}[nnunet,onnxruntime]" onnx
    cd "$scratch"
    "$home/bin/python" "${pytest[@]}" "${operator_tests[@]}" "$tests"/test_{process,torch_process,torch_fusion}.py \
      "$checkout/tests/onnxruntime/test_provider.py"
    same_labels env PATH=/nowhere "$home/bin/python"
    ;;
  linux-aarch64)
    find_wheel manylinux_2_28_aarch64
    audit
    install linux-aarch64 aarch64-manylinux_2_28 "lib/python$version/site-packages" "$wheel"
    cd "$scratch"
    # ONNX Runtime crashes when it is imported under qemu, so the provider is not tried.
    qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 "$home/bin/python" "${pytest[@]}" "${operator_tests[@]}"
    ;;
  windows)
    find_wheel win_amd64
    extras=nnunet,onnxruntime
    [[ $quick ]] || extras+=,models
    # Later releases of NumPy call functions that Wine 8 lacks.
    install win-64 x86_64-pc-windows-msvc Lib/site-packages "${wheel}[$extras]" onnx numpy==2.1.3
    rm -f "$home/DLLs/_wmi.pyd" # So does this, which Python can do without.
    "$build/build/zig-cc" -shared -nostdlib tests/wheels/bcryptprimitives.c -ladvapi32 -o "$home/bcryptprimitives.dll"
    export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b" WINEPATH=$home/Library/bin
    export KMP_AFFINITY=disabled LC_ALL=C.UTF-8
    # Python under Wine cannot start unless its standard streams are pipes or files.
    python() { wine "$home/python.exe" "$@" < /dev/null 2>&1 | cat; }
    if [[ $quick ]]; then
      python "${pytest[@]}" "$tests"/test_{graph,process,torch_fusion}.py "$checkout/tests/onnxruntime/test_provider.py"
    else
      cmake "$build/build" --log-level=WARNING -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_EXAMPLES=ON -DTILEWRIGHT_COMPAT=ON \
        -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest \
        -DCMAKE_CROSSCOMPILING_EMULATOR=wine
      cmake --build "$build/build"
      ctest --test-dir "$build/build" --parallel 2 --output-on-failure
      TILEWRIGHT_TEST_CASES=150 python "${pytest[@]}" "$tests" "$checkout/tests/onnxruntime/test_provider.py" \
        --ignore "$tests/test_torch_examples.py"
    fi
    same_labels python
    ;;
  macos)
    find_wheel arm64
    python3 -m zipfile --extract "$wheel" "$scratch"
    for library in "$scratch"/tilewright/{_core.so,libtilewright_onnxruntime.dylib}; do
      llvm-nm-14 -m --undefined-only "$library" > "$scratch/symbols"
      grep -c '(from libSystem)' "$scratch/symbols"
      if grep -vE '\(from libSystem\)| _+Py\w+ \(dynamically looked up\)' "$scratch/symbols"; then exit 1; fi
      # Any other name could be mixed up with one of another library's.
      llvm-nm-14 --extern-only --defined-only --just-symbol-name "$library" | xargs \
        | grep -xE '_PyInit__core|_CreateEpFactories _ReleaseEpFactory'
    done
    ;;
  *)
    echo "There is no platform '$platform'." >&2
    exit 2
    ;;
esac
