#include "core/layout.h"

#include <iterator>

namespace tilewright::detail {

Axis::Axis(std::initializer_list<Level> levels) {
  for (auto level = std::rbegin(levels); level != std::rend(levels); ++level) nest_in(*level);
}

void Axis::nest_in(Level outer) {
  if (outer.extent == 1) return;
  Level& last = is_plain() ? inner_ : outer_.back();
  if (extent_ == 1) {
    inner_ = outer;
  } else if (outer.stride == last.extent * last.stride) {
    last.extent *= outer.extent;
  } else {
    outer_.push_back(outer);
  }
  extent_ *= outer.extent;
}

void Axis::nest_in(const Axis& outer) {
  nest_in(outer.inner_);
  for (const Level& level : outer.outer_) nest_in(level);
}

Axis flatten(const Layout& layout, std::size_t first) {
  Axis flat;
  for (std::size_t axis = layout.size(); axis > first; --axis) flat.nest_in(layout[axis - 1]);
  return flat;
}

}  // namespace tilewright::detail
