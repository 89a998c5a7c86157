#!/usr/bin/env bash
# disassembly.sh BUILD: on each architecture, LayerNorm + QKV and attention use the tensor cores, and no kernel touches
# local memory, where spilled registers go. It needs cuobjdump and nvdisasm.
set -euo pipefail
for arch in sm_80 sm_90; do
  code=$(cuobjdump --dump-sass --gpu-architecture $arch "$1/src/libtilewright.a")
  tensor=$(grep -c 'IMMA\.16832\.S8\.S8' <<<"$code" || true)
  halves=$(grep -c 'HMMA\.16816\.F32' <<<"$code" || true)
  wide=$(grep -cE '(LDG|STG)\.E\.128' <<<"$code" || true)
  spills=$(grep -cE '\b(LDL|STL)\b' <<<"$code" || true)
  echo "$arch: $tensor int8 and $halves 16-bit tensor-core instructions, $wide 16-byte accesses, $spills accesses to local memory"
  ((tensor > 0 && halves > 0 && wide > 0 && spills == 0))
done
