// The order of a transpose's tiles. They run along one side's lines, and come back to the other's, which must still be
// in the level 1 cache then.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

struct TransposeOrder {
  /// The source's columns and the destination's rows are dense, and the strides are the others', in bytes.
  TILEWRIGHT_INLINE TransposeOrder(Index from_stride, Index to_stride)
      : from_crowding(crowding(from_stride)), to_crowding(crowding(to_stride)) {
    constexpr Index crowded = 512;
    if (from_crowding < crowded && to_crowding < crowded) {
      downward = magnitude(from_stride) > magnitude(to_stride);
    } else {
      // A written line that is lost costs more than a read one.
      downward = from_crowding > to_crowding && to_crowding <= crowded;
    }
  }

  /// How many lines of the side that is not followed stay in the cache.
  [[nodiscard]] TILEWRIGHT_INLINE Index lines_kept() const {
    constexpr Index cache_bytes = 32 << 10;
    return cache_bytes >> __builtin_ctzll(downward ? to_crowding : from_crowding);
  }

  Index from_crowding;
  Index to_crowding;
  bool downward;  ///< whether the tiles follow the source's lines

 private:
  /// The stride's power of two, up to a page. Lines so far apart reach only that fraction of the cache's sets.
  TILEWRIGHT_INLINE static Index crowding(Index stride) { return (stride | 4096) & -(stride | 4096); }
};

}  // namespace
}  // namespace tilewright::detail
