#pragma once

#include <cstddef>

#include "core/integers.h"

namespace tilewright::detail {

/// Memory that will soon be needed. Kernels prefetch a few lines of it at each *turn*, so that waiting for memory and
/// multiplying overlap. It never changes a result.
struct Lookahead {
  struct Span {
    const std::byte* begin;
    const std::byte* end;
  };

  /// A turn is about this many steps of a full register tile.
  static constexpr Index turn_steps = 16;

  [[gnu::always_inline]] void take_turn() {
    for (Index line = 0; line < lines_per_turn && next != last; ++line) {
      __builtin_prefetch(next->begin, 0, 2);
      next->begin += cache_line;
      if (next->begin >= next->end) ++next;
    }
  }

  /// Takes a turn if one is due. Returns how many of `steps` to take before asking again.
  [[gnu::always_inline]] Index advance(Index steps) {
    if (next == last) return steps;
    if (steps > turn_steps * 3 / 2) steps = turn_steps;
    for (steps_to_turn -= steps; steps_to_turn < 0; steps_to_turn += turn_steps) take_turn();
    return steps;
  }

  Span* next = nullptr;
  Span* last = nullptr;
  Index lines_per_turn = 0;
  Index steps_to_turn = 0;
};

}  // namespace tilewright::detail
