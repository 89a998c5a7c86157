#!/usr/bin/env bash
# What only a compiler or a linker can tell about the front ends.
# Usage: interfaces.sh BUILD_DIR CMAKE CC CXX LIBDIR [C flags of the build...]
set -euo pipefail
build=$1 cmake=$2 cc=$3 cxx=$4 libdir=$5
shift 5
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
include=$checkout/compat/acl/include
lib=$scratch/$libdir

echo "Each aclnn header stands alone in C99 and C++11, and each operator's brings in the tensor calls."
for header in "$include"/*/*.h; do
  echo "#include \"$header\"" > "$scratch/unit"
  [[ $header == */acl/include/acl/* ]] || echo "int use(void) { return aclDestroyTensor(0) + OK; }" >> "$scratch/unit"
  "$cc" -x c -std=c99 -pedantic -Wall -Wextra -Wstrict-prototypes -Werror -I"$include" -fsyntax-only "$scratch/unit"
  "$cxx" -x c++ -std=c++11 -pedantic -Wall -Wextra -Werror -I"$include" -fsyntax-only "$scratch/unit"
done

echo "The library exports the functions that the headers declare, and nothing else."
"$cmake" --install "$build" --prefix "$scratch" --component acl > /dev/null
diff <(grep -hoP '^\w[\w *]* \K[aA]cl\w+(?=\()' "$include"/*/*.h | sort) \
  <(nm --dynamic --defined-only --format=posix "$lib/libtilewright_acl.so" | cut -d' ' -f1 | sort)

echo "A C program links by the vendor's library names."
"$cmake" --install "$build" --prefix "$scratch" --component acl-link-names > /dev/null
"$cc" "$@" -std=c99 -I"$include" "$checkout/examples/compat/aclnn.c" -o "$scratch/program" \
  -L"$lib" -Wl,-rpath,"$lib" -lascendcl -lnnopbase -lopapi -lm
"$scratch/program"

echo "Ascend C types and formats outside the documented ones do not compile."
"$cxx" -x c++ -std=c++20 -I"$checkout/include" -I"$checkout/compat/ascendc/include" -fsyntax-only - \
  2> "$scratch/errors" << 'EOF' || true
#include "lib/conv/conv3d/conv3d_api.h"
using namespace AscendC;
using ConvApi::ConvType;
Conv3dApi::Conv3D<ConvType<TPosition::GM, ConvFormat::NDC1HWC0, float>, ConvType<TPosition::GM, ConvFormat::NCDHW, half>,
                  ConvType<TPosition::CO1, ConvFormat::NDC1HWC0, half>, ConvType<TPosition::GM, ConvFormat::ND, int16_t>,
                  TPipe> conv;
constexpr TransDataConfig planar{DataFormat::NCHW, DataFormat::NC1HWC0};
constexpr TransDataConfig volume{DataFormat::NCDHW, DataFormat::NDC1HWC0};
void kernel(LocalTensor<half> halves, LocalTensor<int8_t> bytes, TransDataParams<ge::Shape, ge::Shape> params) {
  TransData<planar>(halves, halves, params);
  TransData<volume>(bytes, bytes, params);
}
EOF
for rule in "the "{input,weight,output,bias,type}" must be" "CONV_CFG must derive" "TransData converts NCDHW"; do
  grep -q "error: .*$rule" "$scratch/errors" || { cat "$scratch/errors"; echo "missing: $rule"; exit 1; }
done
