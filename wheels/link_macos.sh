#!/usr/bin/env bash
# link_macos.sh LLD LIBSYSTEM_FOLDER COMMAND...: runs one of Zig's links, and then LLD on the same inputs.
#
# Zig's own linker lets macOS bind parts of our C++ library to the system's copy, whose state is not ours.
set -euo pipefail
log=$("${@:3}" -v 2>&1) || { echo "$log" >&2; exit 1; }
read -ra arguments <<< "$(sed -n 's/^zig ld //p' <<< "$log")"
"$1" -arch arm64 -L"$2" -exported_symbol '_PyInit_*' -exported_symbol '_*EpFactor*' "${arguments[@]}"
