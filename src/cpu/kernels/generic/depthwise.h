#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

/// One vector of depthwise_lines lines. Each input line is loaded once, for all the `span` taps that use it.
template <class V, int span>
TILEWRIGHT_INLINE void depthwise_tile(const DepthwiseArgs& args, const float* pixels, const float* weights, float* to,
                                      Index wanted) {
  using F = typename V::F;
  constexpr int lines = depthwise_lines;
  F sums[lines];
  TILEWRIGHT_UNROLL
  for (F& sum : sums) sum = F{};
  for (Index tap = 0; tap < args.taps; ++tap, weights += span * depthwise_width) {
    const float* line = pixels + args.tap_starts[tap];
    F weight[span];
    TILEWRIGHT_UNROLL
    for (int k = 0; k < span; ++k) weight[k] = Float32<V>::load(weights + k * depthwise_width, All{});
    TILEWRIGHT_UNROLL
    for (int y = 0; y < lines + span - 1; ++y, line += args.line_pitch) {
      F value = Float32<V>::load(line, All{});
      V::hide(value);  // or the compiler loads it again for each tap
      TILEWRIGHT_UNROLL
      for (int k = 0; k < span; ++k) {
        if (y - k >= 0 && y - k < lines) sums[y - k] = V::fma(value, weight[k], sums[y - k]);
      }
    }
  }
  TILEWRIGHT_UNROLL
  for (int y = 0; y < lines; ++y, to += args.sums_pitch) {
    if (y == wanted) break;
    Float32<V>::store(to, sums[y] + (args.accumulate ? Float32<V>::load(to, All{}) : V::splat(args.bias)), All{});
  }
}

template <class V>
void depthwise(const DepthwiseArgs& given) {
  const DepthwiseArgs args = given;
  with_constant<depthwise_span>(args.span, [&](auto span) {
    for (Index line = 0; line < args.lines; line += depthwise_lines) {
      for (Index column = args.columns; column-- > 0;) {
        args.lookahead->take_turn();
        for (Index lane = depthwise_width; (lane -= V::lanes) >= 0;) {
          depthwise_tile<V, span()>(
              args, args.pixels + line * args.line_pitch + column * args.column_pitch + lane, args.weights + lane,
              args.sums + line * args.sums_pitch + column * depthwise_width + lane, args.lines - line);
        }
      }
    }
  });
}

}  // namespace
}  // namespace tilewright::detail
