#pragma once

#include <algorithm>

#include "core/integers.h"
#include "tilewright/sizes.h"

namespace tilewright::detail {

/// The position of an axis whose value stands at `position`, which may lie beyond it by as much as the mode allows.
/// A constant leaves it there.
constexpr Index padded_source(Index position, Index extent, PadMode mode) {
  if (position >= 0 && position < extent) return position;
  switch (mode) {
    case PadMode::constant:
      break;
    case PadMode::reflect:
      return position < 0 ? -position : 2 * (extent - 1) - position;
    case PadMode::replicate:
      return std::clamp<Index>(position, 0, extent - 1);
    case PadMode::circular:
      return position < 0 ? position + extent : position - extent;
  }
  return position;
}

}  // namespace tilewright::detail
