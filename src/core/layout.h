// The one description of where elements lie. Each logical axis is a nest of levels, and an element's offset is the sum
// of its axes' offsets. Strided tensors, blocked formats, flattened batches and window partitions all take this form.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/integers.h"

namespace tilewright::detail {

struct Level {
  Index extent;
  Index stride;
};

/// Indices of an axis that are evenly spaced in memory.
struct Run {
  Index offset;
  Index length;
  Index stride;
};

/// It never allocates, and has room for one level per axis of a tensor. GPU kernels call the constexpr members.
class Axis {
 public:
  /// One index, at offset 0.
  Axis() = default;
  Axis(Index extent, Index stride) { nest_in({extent, stride}); }

  /// Adds an outermost level. One that continues the level inside it merges with it.
  void nest_in(Level outer);
  /// Adds all the levels of another axis.
  void nest_all_in(const Axis& outer_axis);

  /// The product of the levels' extents, which includes any padding.
  [[nodiscard]] constexpr Index extent() const { return extent_; }
  [[nodiscard]] const Level& inner() const { return inner_; }
  [[nodiscard]] constexpr bool is_plain() const { return outer_count_ == 0; }

  /// The run from `index` to the end of the innermost level.
  [[nodiscard]] constexpr Run run_at(Index index) const {
    if (is_plain()) return {index * inner_.stride, inner_.extent - index, inner_.stride};
    Quotient digit = divide(index, inner_.extent);
    Run run{digit.rest * inner_.stride, inner_.extent - digit.rest, inner_.stride};
    for (const Level& level : outer()) {
      digit = divide(digit.whole, level.extent);
      run.offset += digit.rest * level.stride;
    }
    return run;
  }

  [[nodiscard]] constexpr Index offset(Index index) const { return run_at(index).offset; }

  /// Calls visit(position within `range`, run) for each run that makes up `range`.
  template <class Visit>
  void for_each_run(Range range, const Visit& visit) const {
    for (Index index = range.begin; index < range.end;) {
      Run run = run_at(index);
      run.length = std::min(run.length, range.end - index);
      visit(index - range.begin, run);
      index += run.length;
    }
  }

 private:
  [[nodiscard]] constexpr std::span<const Level> outer() const { return {outer_.data(), outer_count_}; }

  Level inner_{1, 1};
  std::array<Level, max_rank> outer_{};  // innermost first
  std::size_t outer_count_ = 0;
  Index extent_ = 1;
};

/// One Axis per logical axis.
using Layout = std::vector<Axis>;

/// Axis `axis` of a strided tensor.
inline Level level_at(const TensorDesc& desc, int axis) { return {desc.shape[axis], desc.strides[axis]}; }
inline Axis axis_of(const TensorDesc& desc, int axis) { return {desc.shape[axis], desc.strides[axis]}; }

}  // namespace tilewright::detail
