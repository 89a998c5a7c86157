// Tilewright's own helpers for sharing a Conv3D among cores.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "ascendc/conv3d_geometry.h"
#include "tilewright/error.h"

namespace tilewright::ascendc {

/// One core's share of the output. It may be copied as bytes.
struct Conv3dBlock {
  Range batch{};
  Range channels{};  ///< begins at a multiple of 16
  Range depth{};
  Range plane{};  ///< indices h * Wo + w
};

/// What a kernel passes to Conv3D for one batch item of a block. Offsets count elements from each tensor's start.
struct Conv3dOffsets {
  std::int64_t input = 0;
  std::int64_t weight = 0;
  std::int64_t bias = 0;
  std::int64_t output = 0;
  std::int64_t di_start = 0;
  std::int64_t m_start = 0;
};

namespace detail {

/// A count for each of batch, blocks of channels, depth and plane.
using Grid = std::array<std::int64_t, 4>;

/// The time of the largest block. Each block also reads its input and its weights, which costs about as much as one
/// more block of channels and, with the transform of the weights, 512 more positions. Both sides of a cut compute
/// the Winograd tiles on it, which are up to 6 slices deep and 4 lines high.
inline double block_cost(const Grid& extents, const Grid& parts) {
  const auto largest = [&](std::size_t axis) {
    const std::int64_t size = (extents[axis] - 1) / parts[axis] + 1;
    return static_cast<double>(size);
  };
  const double depth = largest(2) + (parts[2] > 1 ? 3 : 0);
  const double plane = largest(3) + (parts[3] > 1 ? 2 * std::sqrt(static_cast<double>(extents[3])) : 0);
  return largest(0) * (largest(1) + 1) * (depth * plane + 512);
}

/// The number of parts on each axis. Among equal costs, earlier axes are cut first.
inline Grid cheapest_grid(const Grid& extents, std::int64_t cores) {
  Grid best{};
  double least = std::numeric_limits<double>::infinity();
  for (std::int64_t n = std::min(extents[0], cores); n > 0; --n) {
    for (std::int64_t c = std::min(extents[1], cores / n); c > 0; --c) {
      for (std::int64_t d = std::min(extents[2], cores / (n * c)); d > 0; --d) {
        const Grid parts{n, c, d, std::min(extents[3], cores / (n * c * d))};
        if (const double cost = block_cost(extents, parts); cost < least) {
          least = cost;
          best = parts;
        }
      }
    }
  }
  return best;
}

/// One of `parts` ranges whose sizes differ by at most 1, the larger first.
constexpr Range share(std::int64_t extent, std::int64_t parts, std::int64_t index) {
  const auto start = [&](std::int64_t i) { return extent / parts * i + std::min(i, extent % parts); };
  return {start(index), start(index + 1)};
}

}  // namespace detail

/// Cuts batch x Cout x Do x M into at most `cores` blocks that are not empty and cover it once. The first is the
/// largest on every axis, so its sizes are the ones for Conv3dTiling::SetSingleOutputShape.
inline std::vector<Conv3dBlock> split_conv3d(std::int64_t batch, std::int64_t channels, std::int64_t depth,
                                             std::int64_t plane, std::int64_t cores) {
  if (std::min({batch, channels, depth, plane, cores}) < 1 || cores > 65535 || channels > UINT32_MAX) {
    throw Error(
        "split_conv3d: batch, Cout, Do, M and cores must be positive, Cout below 2^32 and cores at most 65535, got " +
        to_string(Dims{batch, channels, depth, plane, cores}));
  }
  const detail::Grid extents{batch, detail::channel_blocks(channels), depth, plane};
  const detail::Grid parts = detail::cheapest_grid(extents, cores);
  std::vector<Conv3dBlock> blocks(static_cast<std::size_t>(parts[0] * parts[1] * parts[2] * parts[3]));
  std::int64_t number = 0;
  for (Conv3dBlock& block : blocks) {
    std::int64_t rest = number++;
    const auto next_share = [&](std::size_t axis) {
      return detail::share(extents[axis], parts[axis], std::exchange(rest, rest / parts[axis]) % parts[axis]);
    };
    block = {next_share(0), next_share(1), next_share(2), next_share(3)};
    block.channels = {block.channels.begin * detail::channel_block,
                      std::min(block.channels.end * detail::channel_block, channels)};
  }
  return blocks;
}

inline Conv3dOffsets conv3d_offsets(const optiling::TConv3DApiTiling& tiling, const Conv3dBlock& block,
                                    std::int64_t item) {
  const Dims input = detail::config_without_output(tiling, DType::f16, DType::f16).input.strides;
  const Dims output = detail::volume_desc(DType::f16, tiling.orgCo, detail::output_size(tiling)).strides;
  return {.input = item * input[0],
          .weight = block.channels.begin * detail::channel_block,
          .bias = block.channels.begin,
          .output = item * output[0] + block.depth.begin * output[1] +
                    block.channels.begin / detail::channel_block * output[2] +
                    block.plane.begin * detail::channel_block,
          .di_start = block.depth.begin * tiling.strideD,
          .m_start = block.plane.begin};
}

}  // namespace tilewright::ascendc
