#include "cpu/prefetch.h"

#include <cstdint>

namespace tilewright::detail {

void PrefetchList::add(const std::byte* first, Index bytes) {
  if (count_ == spans_.size()) return;
  const auto skew = static_cast<Index>(reinterpret_cast<std::uintptr_t>(first) % cache_line);
  spans_[count_++] = {first - skew, first + bytes};
  lines_ += ceil_div(bytes + skew, cache_line);
}

void PrefetchList::add_nested(const std::byte* first, Index bytes, std::span<const Level> levels) {
  if (levels.empty()) return add(first, bytes);
  for (Index index = 0; index < levels.back().extent && count_ < spans_.size(); ++index) {
    add_nested(first + index * levels.back().stride, bytes, levels.first(levels.size() - 1));
  }
}

void PrefetchList::add(const std::byte* first, Index element_size, std::span<Level> levels) {
  for (Level& level : levels) {
    if (level.extent <= 0) return;
    level.stride *= level.extent > 1 ? element_size : 0;
    if (level.stride < 0) first += (level.extent - 1) * level.stride;
    level.stride = std::abs(level.stride);
  }
  std::ranges::sort(levels, {}, &Level::stride);
  // Levels that leave no line between their pieces are one span.
  Index bytes = element_size;
  for (; !levels.empty() && levels[0].stride < bytes + cache_line; levels = levels.subspan(1)) {
    bytes += (levels[0].extent - 1) * levels[0].stride;
  }
  add_nested(first, bytes, levels);
}

void PrefetchList::add(const Block& block, Index element_size) {
  block.for_each_piece([&](Index, Index, const Run& down, const Run& across) {
    std::array levels{Level{down.length, down.stride}, Level{across.length, across.stride}};
    add(block.data + (down.offset + across.offset) * element_size, element_size, levels);
  });
}

Lookahead* PrefetchList::spread_over(Index steps) {
  // More at once would fill the core's miss buffers and stall it.
  constexpr Index most_per_turn = 24;
  const Index turns = std::max<Index>(1, steps / Lookahead::turn_steps);
  const Index lines = std::clamp<Index>(ceil_div(lines_, turns), 1, most_per_turn);
  lookahead_ = {spans_.data(), spans_.data() + count_, lines,
                Lookahead::turn_steps * std::max<Index>(3, most_per_turn / lines) / 2};
  return &lookahead_;
}

}  // namespace tilewright::detail
