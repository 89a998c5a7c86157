// A tiling read as the library's convolution of one batch item.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "ascendc/conv3d_types.h"
#include "tilewright/conv3d.h"

namespace tilewright::ascendc::detail {

using optiling::TConv3DApiTiling;

inline constexpr std::int64_t channel_block = 16;

constexpr std::int64_t channel_blocks(std::int64_t channels) { return (channels - 1) / channel_block + 1; }

/// An FNV hash of every other field.
inline std::uint32_t seal_of(TConv3DApiTiling tiling) {
  tiling.seal = 0;
  std::uint32_t hash = 2166136261U;
  for (const std::uint32_t word : std::bit_cast<std::array<std::uint32_t, sizeof tiling / 4>>(tiling)) {
    hash = (hash ^ word) * 16777619U;
  }
  return hash;
}

inline Size3 signed_size(std::uint64_t depth, std::uint64_t height, std::uint64_t width) {
  return {static_cast<std::int64_t>(depth), static_cast<std::int64_t>(height), static_cast<std::int64_t>(width)};
}

inline Size3 output_size(const TConv3DApiTiling& t) { return signed_size(t.orgDo, t.orgHo, t.orgWo); }

/// One batch item in NDC1HWC0.
inline TensorDesc volume_desc(DType dtype, std::int64_t channels, const Size3& size) {
  return {dtype, {1, size[0], channel_blocks(channels), size[1], size[2], channel_block}};
}

/// Everything but the bias and the output. The weight is unfolded, so that a view can take some of its N1 axis.
inline Conv3dConfig config_without_output(const TConv3DApiTiling& t, DType input, DType weight) {
  return {.input = volume_desc(input, t.orgCi, signed_size(t.orgDi, t.orgHi, t.orgWi)),
          .weight = {weight,
                     {t.kernelD, channel_blocks(t.orgCi), t.kernelH, t.kernelW, channel_blocks(t.orgCo), channel_block,
                      channel_block}},
          .stride = {t.strideD, t.strideH, t.strideW},
          .padding = {Size3(t.padHead, t.padUp, t.padLeft), Size3(t.padTail, t.padDown, t.padRight)},
          .dilation = {t.dilationD, t.dilationH, t.dilationW},
          .input_format = Format::NDC1HWC0,
          .weight_format = Format::FRACTAL_Z_3D,
          .output_format = Format::NDC1HWC0,
          .weight_shape = Dims{t.orgCo, t.orgCi, t.kernelD, t.kernelH, t.kernelW},
          .packs_for_size = true};
}

/// The convolution of `channels` consecutive output channels: views that keep the whole tensors' pitches.
inline Conv3dConfig block_config(const TConv3DApiTiling& t, std::int64_t channels, DType input, DType weight,
                                 DType output) {
  Conv3dConfig config = config_without_output(t, input, weight);
  config.output = volume_desc(output, t.orgCo, output_size(t));
  config.output.shape[2] = config.weight.shape[4] = channel_blocks(channels);
  (*config.weight_shape)[0] = channels;
  return config;
}

}  // namespace tilewright::ascendc::detail
