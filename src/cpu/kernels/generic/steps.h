// The loop over the steps of a register tile.
//
// A core that runs two threads gives each half of its issue slots, and a tile of narrow vectors then waits for those,
// not for the multipliers. So where V::unrolled_steps is over 1, several steps share the loop's own instructions.
#pragma once

#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

/// fma(a, b, sum), for a register tile.
template <class V, class F>
TILEWRIGHT_INLINE F add_product(F sum, F a, F b) {
  if constexpr (V::unrolled_steps > 1) return V::fma_in_place(a, b, sum);
  return V::fma(a, b, sum);
}

/// Calls take(step) from `at` to `end`, which is larger, and each_round() before every V::unrolled_steps of them.
template <class V, class Take, class Round>
TILEWRIGHT_INLINE void take_steps(Index at, Index end, const Take& take, const Round& each_round) {
  if constexpr (V::unrolled_steps > 1) {
    for (; at + V::unrolled_steps <= end; at += V::unrolled_steps) {
      each_round();
      each_of<V::unrolled_steps>([&](int step) TILEWRIGHT_LAMBDA { take(at + step); });
    }
    if (at == end) return;
  }
  do {
    if constexpr (V::unrolled_steps == 1) each_round();
    take(at);
  } while (++at != end);
}

/// The same, with the turns of a lookahead, which may be null.
template <class V, class Take>
TILEWRIGHT_INLINE void take_steps(Index at, Index end, Lookahead* lookahead, const Take& take) {
  do {
    // An address that is not mapped would be looked up again each time.
    Lookahead::Stream stream{reinterpret_cast<const std::byte*>(&log2_e), 0};
    Index steps = end - at;
    if (lookahead != nullptr)
      steps = V::unrolled_steps > 1 ? lookahead->advance<V::unrolled_steps>(steps, stream) : lookahead->advance(steps);
    take_steps<V>(at, at + steps, take, [&]() TILEWRIGHT_LAMBDA {
      if constexpr (V::unrolled_steps > 1) stream.fetch();
    });
    at += steps;
  } while (at != end);
}

}  // namespace
}  // namespace tilewright::detail
