#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

template <class V, int rows>
TILEWRIGHT_INLINE void depthwise_tile(const DepthwiseArgs& args, Index first, Index channel) {
  using F = typename V::F;
  const float* row[rows];
  F sums[rows];
  TILEWRIGHT_UNROLL
  for (int r = 0; r < rows; ++r) {
    row[r] = args.pixels + args.row_starts[first + r] + channel;
    sums[r] = F{};
  }
  for (Index tap = 0; tap < args.taps; ++tap) {
    const Index start = args.tap_starts[tap];
    const F weight = Float32<V>::load(args.weights + tap * depthwise_channels + channel, All{});
    TILEWRIGHT_UNROLL
    for (int r = 0; r < rows; ++r) sums[r] = V::fma(Float32<V>::load(row[r] + start, All{}), weight, sums[r]);
  }
  TILEWRIGHT_UNROLL
  for (int r = 0; r < rows; ++r) {
    float* to = args.sums + (first + r) * depthwise_channels + channel;
    Float32<V>::store(to, args.accumulate ? sums[r] + Float32<V>::load(to, All{}) : sums[r], All{});
  }
}

template <class V>
void depthwise(const DepthwiseArgs& given) {
  const DepthwiseArgs args = given;
  Index steps_to_turn = 0;
  for (Index row = 0; row < args.rows;) {
    const bool whole = row + depthwise_rows <= args.rows;
    for (steps_to_turn -= args.taps; steps_to_turn < 0; steps_to_turn += Lookahead::turn_steps)
      args.lookahead->take_turn();
    for (Index channel = 0; channel < depthwise_channels; channel += V::lanes) {
      whole ? depthwise_tile<V, depthwise_rows>(args, row, channel) : depthwise_tile<V, 1>(args, row, channel);
    }
    row += whole ? depthwise_rows : 1;
  }
}

}  // namespace
}  // namespace tilewright::detail
