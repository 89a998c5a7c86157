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

  [[gnu::always_inline]] void take_turn() { fetch(lines_per_turn); }

  /// Takes any turns that are due. Returns how many of `steps` to take before asking again.
  [[gnu::always_inline]] Index advance(Index steps) {
    if (next == last) return steps;
    if (steps > most_steps) steps = most_steps * 3 / 4 & -4;  // whole rounds
    owed += steps * lines_per_turn;
    fetch(owed / turn_steps);
    owed %= turn_steps;
    return steps;
  }

  /// A line to prefetch at each round of steps, and how far to move on.
  struct Stream {
    [[gnu::always_inline]] void fetch() {
      __builtin_prefetch(at, 0, 2);
      at += step;
    }

    const std::byte* at;
    Index step;
  };

  /// The same, for a kernel that can follow a stream, in rounds of so many steps. That takes fewer instructions than
  /// turns do, and asks for no two lines at once. `stream` is left as it is unless the memory suits one.
  template <Index round>
  [[gnu::always_inline]] Index advance(Index steps, Stream& stream) {
    constexpr Index shortest = 8 * cache_line;
    if (next == last) return steps;
    const Index step = lines_per_turn * (round * cache_line / turn_steps);
    const Index bytes = next->end - next->begin;
    if (step > cache_line || steps < turn_steps || bytes < shortest) return advance(steps);
    stream = {next->begin, step};
    const Index rounds = steps / round;
    if (rounds * step >= bytes) {
      ++next;
      return (bytes + step - 1) / step * round;
    }
    next->begin += rounds * step;
    return steps;
  }

  [[gnu::always_inline]] void fetch(Index lines) {
    for (Span* span = next; lines > 0 && span != last; next = ++span) {
      const std::byte* at = span->begin;
      const std::byte* const end = span->end;
      do {
        __builtin_prefetch(at, 0, 2);
        at += cache_line;
      } while (--lines > 0 && at < end);
      span->begin = at;
      if (at < end) return;
    }
  }

  Span* next = nullptr;
  Span* last = nullptr;
  Index lines_per_turn = 0;
  Index most_steps = 0;  ///< between two calls of advance()
  Index owed = 0;        ///< lines times turn_steps
};

}  // namespace tilewright::detail
