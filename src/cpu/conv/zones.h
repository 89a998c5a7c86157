// A *zone* is a box of outputs whose windows meet the input with the same taps. Its other taps see only padding.
#pragma once

#include <algorithm>

#include "cpu/conv/boxes.h"
#include "problem/conv.h"

namespace tilewright::detail {

struct Zone {
  ConvBox outputs;
  ConvBox taps;  ///< may be empty
};

/// Cuts a box of outputs into zones, for a box of taps. The axes from `uncut` on stay whole, with all their taps.
template <std::size_t axis = depth_axis, class Visit>
void for_each_zone(const ConvProblem& problem, const Zone& whole, std::size_t uncut, const Visit& visit) {
  if constexpr (axis < sliding_axes) {
    if (axis >= uncut) return visit(whole);
    const ConvAxis& along = problem.axes[axis];
    const Range taps = whole.taps[axis];
    Zone part = whole;
    for (Index at = whole.outputs[axis].begin; at < whole.outputs[axis].end; at = part.outputs[axis].end) {
      part.outputs[axis] = {at, whole.outputs[axis].end};
      // The first tap at or past an edge of the input. The zone ends where the tap before that gets there.
      const auto first_past = [&](Index edge) {
        const Index distance = edge + along.padding;
        const Index tap = std::clamp(ceil_div(std::max<Index>(0, distance - at * along.stride), along.dilation),
                                     taps.begin, taps.end);
        Index& end = part.outputs[axis].end;
        if (tap > taps.begin) end = std::min(end, ceil_div(distance - (tap - 1) * along.dilation, along.stride));
        return tap;
      };
      part.taps[axis] = {first_past(0), first_past(along.input)};
      for_each_zone<axis + 1>(problem, part, uncut, visit);
    }
  } else {
    visit(whole);
  }
}

}  // namespace tilewright::detail
