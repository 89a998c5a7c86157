#include "core/layout.h"

#include <iterator>

namespace tilewright::detail {

Axis::Axis(std::initializer_list<Level> levels) {
  for (auto level = std::rbegin(levels); level != std::rend(levels); ++level) nest_in(*level);
}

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

void Axis::nest_in(const Axis& outer) {
  nest_in(outer.inner_);
  for (const Level& level : outer.outer()) nest_in(level);
}

}  // namespace tilewright::detail
