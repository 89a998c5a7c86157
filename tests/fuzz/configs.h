// A config of each operator that both fuzzers plan. Each may throw Error, because it asks for the output's shape.
#pragma once

#include "fuzz/choices.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {

MatmulConfig matmul_config(Choices& in);
TransposeBatchMatmulConfig transpose_batch_matmul_config(Choices& in);
/// Without fused layers.
Conv3dConfig conv3d_config(Choices& in);
ConvTranspose3dConfig conv_transpose3d_config(Choices& in);
SwinLnQkvQuantConfig swin_config(Choices& in);
SwinAttentionQuantConfig attention_quant_config(Choices& in);

Activation activation(Choices& in);
Format volume_format(Choices& in);
TensorDesc stored(Choices& in, Format format, const Dims& logical, std::int64_t groups = 1);

/// Fills in size, window, shift and roll_first, and returns the shape of a map with those channels.
Dims set_windows(Choices& in, auto& config, std::int64_t channels) {
  const int rank = in.pick({2, 2, 3});
  const auto map_size = [&](const Dims& values) {
    return rank == 2 ? MapSize(values[0], values[1]) : MapSize(values[0], values[1], values[2]);
  };
  config.size = map_size(in.numbers(rank));
  config.window = in.flag() ? MapSize(in.number()) : map_size(in.numbers(rank));
  if (in.flag()) config.shift = map_size(in.numbers(rank, 0));
  config.roll_first = in.flag();
  Dims shape{in.number()};
  const bool flat = !in.flag();
  if (flat) shape.push_back(1);
  for (const std::int64_t extent : config.size) {
    if (flat) shape[1] = Choices::times(shape[1], extent);
    if (!flat) shape.push_back(extent);
  }
  shape.push_back(channels);
  return shape;
}

}  // namespace tilewright::test
