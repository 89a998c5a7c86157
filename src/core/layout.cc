#include "core/layout.h"

namespace tilewright::detail {

void Axis::nest_in(Level outer) {
  if (outer.extent == 1) return;
  Level& last = is_plain() ? inner_ : outer_[outer_count_ - 1];
  if (extent_ == 1) {
    inner_ = outer;
  } else if (outer.stride == last.extent * last.stride) {
    last.extent *= outer.extent;
  } else {
    outer_.at(outer_count_++) = outer;
  }
  extent_ *= outer.extent;
}

void Axis::nest_all_in(const Axis& outer_axis) {
  nest_in(outer_axis.inner_);
  for (const Level& level : outer_axis.outer()) nest_in(level);
}

}  // namespace tilewright::detail
