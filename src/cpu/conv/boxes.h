// Boxes of positions, and grids of them.
#pragma once

#include "problem/volume.h"

namespace tilewright::detail {

/// A box of output positions, for some channels.
struct ConvRegion {
  ConvBox box{};
  Range channels{};
  bool accumulate = false;
};

inline Index volume_of(const ConvBox& box) { return box[0].size() * box[1].size() * box[2].size() * box[3].size(); }
inline Index volume_of(const PerAxis<Index>& sides) { return sides[0] * sides[1] * sides[2] * sides[3]; }

/// A box cut into smaller ones, which are numbered in row-major order.
class BoxGrid {
 public:
  BoxGrid() = default;
  BoxGrid(const ConvBox& whole, const PerAxis<Index>& sides) : whole_(whole), sides_(sides) {
    for (std::size_t axis = 0; axis < sliding_axes; ++axis) counts_[axis] = ceil_div(whole[axis].size(), sides[axis]);
  }

  [[nodiscard]] Index count() const { return volume_of(counts_); }
  [[nodiscard]] const PerAxis<Index>& sides() const { return sides_; }

  [[nodiscard]] ConvBox operator[](Index index) const {
    ConvBox box;
    Quotient digit{index, 0};
    for (std::size_t axis = sliding_axes; axis-- > 0;) {
      digit = divide(digit.whole, counts_[axis]);
      box[axis] = piece_of(whole_[axis], sides_[axis], digit.rest);
    }
    return box;
  }

 private:
  ConvBox whole_{};
  PerAxis<Index> sides_{};
  PerAxis<Index> counts_{};
};

/// Writes `first` plus the sum over the axes of index * pitch, for each position of a box, in row-major order.
inline void list_offsets(const PerAxis<Index>& sides, const PerAxis<Index>& pitches, Index* to, Index first = 0) {
  for (Index n = 0; n < sides[0]; ++n) {
    for (Index d = 0; d < sides[1]; ++d) {
      for (Index h = 0; h < sides[2]; ++h) {
        const Index start = first + n * pitches[0] + d * pitches[1] + h * pitches[2];
        for (Index w = 0; w < sides[3]; ++w) *to++ = start + w * pitches[3];
      }
    }
  }
}

inline PerAxis<Index> scaled(PerAxis<Index> pitches, Index factor) {
  for (Index& pitch : pitches) pitch *= factor;
  return pitches;
}

/// Of a dense row-major box.
inline PerAxis<Index> pitches_of(const PerAxis<Index>& sides) {
  return {sides[1] * sides[2] * sides[3], sides[2] * sides[3], sides[3], 1};
}

/// From the corner of `whole` to that of `part`.
inline Index offset_within(const ConvBox& whole, const ConvBox& part, const PerAxis<Index>& pitches) {
  Index offset = 0;
  for (std::size_t axis = 0; axis < sliding_axes; ++axis)
    offset += (part[axis].begin - whole[axis].begin) * pitches[axis];
  return offset;
}

inline PerAxis<Index> sides_of(const ConvBox& box) {
  return {box[0].size(), box[1].size(), box[2].size(), box[3].size()};
}

}  // namespace tilewright::detail
