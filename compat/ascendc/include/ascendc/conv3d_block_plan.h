// The plan for a block of some output channels. Only a pointer says where the block starts, so its channels are run as
// a layer of their own.
//
// A layer of fewer channels may get another algorithm than the whole one, and so other bits. Such a block is planned
// with all channels and run as a tile. A tile may read the weights of its neighbours, which need not exist, so the
// block's weight and bias are copied to buffers that have room on both sides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "ascendc/conv3d_geometry.h"
#include "ascendc/packed_weights.h"

namespace tilewright::ascendc::detail {

/// How many elements a tensor spans. Its strides are positive.
inline std::int64_t reach_of(const TensorDesc& desc) {
  std::int64_t reach = 1;
  for (int axis = 0; axis < desc.rank(); ++axis) reach += (desc.shape[axis] - 1) * desc.strides[axis];
  return reach;
}

class Conv3dBlockPlan {
 public:
  /// `block` and `whole` come from block_config, with biases of their own channels or none.
  Conv3dBlockPlan(const Conv3dConfig& block, Conv3dConfig whole) : block_(block), planned_(block), plan_(block) {
    const std::int64_t others = channels_of(whole) - channels();
    if (others == 0) return;
    whole.weight.strides = TensorDesc(block.weight.dtype, block.weight.shape).strides;
    const Conv3d plan(whole);
    if (plan.algorithm() == plan_.algorithm()) return;
    planned_ = whole;
    plan_ = plan;
    // Only a tile with the last channel zeroes the padding channels.
    if (channels() % channel_block != 0) first_ = others;
    weight_.resize(bytes_of(whole.weight));
    if (whole.bias) bias_.resize(bytes_of(*whole.bias));
  }

  /// The block's views of the caller's tensors.
  [[nodiscard]] const Conv3dConfig& block() const { return block_; }
  [[nodiscard]] std::int64_t channels() const { return channels_of(block_); }

  /// The pointers are to the block's first elements.
  void run(const void* input, const void* weight, const void* bias, void* output, Conv3dTile tile,
           PackedWeights& weights) {
    const auto* first = static_cast<const std::byte*>(weight);
    const PackedWeight packed = weights.get(plan_, weights.are_constant() ? place_of(first) : values_of(first), [&] {
      return plan_.pack({weight_.empty() ? first : copy_weight(first), planned_.weight}, Threads(1));
    });
    if (!bias_.empty()) {
      std::memcpy(bias_.data() + first_ * size_of(block_.bias->dtype), bias, bytes_of(*block_.bias));
      bias = bias_.data();
    }
    tile.channels = {first_, first_ + channels()};
    // run_tile takes whole tensors, so step back from the block to the origin.
    const TensorDesc& y = planned_.output;
    const std::int64_t skipped =
        tile.depth.begin * y.strides[1] + first_ / channel_block * y.strides[2] + tile.plane.begin * channel_block;
    plan_.run_tile({.input = {input, planned_.input},
                    .weight = packed,
                    .bias = planned_.bias ? ConstTensor(bias, *planned_.bias) : ConstTensor(),
                    .output = {static_cast<std::byte*>(output) - skipped * size_of(y.dtype), y}},
                   tile);
  }

 private:
  static std::int64_t channels_of(const Conv3dConfig& config) { return (*config.weight_shape)[0]; }
  static std::size_t bytes_of(const TensorDesc& desc) {
    return static_cast<std::size_t>(reach_of(desc) * size_of(desc.dtype));
  }

  /// A *row* holds the block's channels for one tap and 16 inputs.
  [[nodiscard]] std::int64_t rows() const {
    const Dims& shape = block_.weight.shape;
    return shape[0] * shape[1] * shape[2] * shape[3];
  }
  [[nodiscard]] std::int64_t row_size() const { return block_.weight.shape[4] * channel_block * channel_block; }

  /// Both of these also tell the block's channels apart, since a plan with all channels serves any number of them.
  [[nodiscard]] Fingerprint place_of(const std::byte* weight) const {
    return {reinterpret_cast<std::uintptr_t>(weight),
            static_cast<std::uint64_t>(block_.weight.strides[3] / channel_block) << 32 |
                static_cast<std::uint64_t>(channels())};
  }
  [[nodiscard]] Fingerprint values_of(const std::byte* weight) const {
    const std::int64_t pitch = block_.weight.strides[3];
    const std::int64_t together = pitch == row_size() ? rows() : 1;
    std::vector<ConstTensor> parts;
    for (std::int64_t row = 0; row < rows(); row += together)
      parts.emplace_back(weight + row * pitch * size_of(block_.weight.dtype),
                         TensorDesc(block_.weight.dtype, {together * row_size()}));
    Fingerprint values = fingerprint(parts, Threads(1));
    values[0] += static_cast<std::uint64_t>(channels());
    return values;
  }

  /// Rows lie side by side, as each other's neighbours.
  const std::byte* copy_weight(const std::byte* from) {
    const std::int64_t size = size_of(block_.weight.dtype);
    const std::int64_t row_bytes = row_size() * size, pitch = block_.weight.strides[3] * size;
    std::byte* to = weight_.data() + first_ * channel_block * size;
    for (std::int64_t row = 0; row < rows(); ++row) {
      std::memcpy(to + row * row_bytes, from + row * pitch, static_cast<std::size_t>(row_bytes));
    }
    return weight_.data();
  }

  Conv3dConfig block_;
  Conv3dConfig planned_;
  Conv3d plan_;
  std::int64_t first_ = 0;         // the block's first channel in the plan
  std::vector<std::byte> weight_;  // both are empty unless all channels are planned
  std::vector<std::byte> bias_;
};

}  // namespace tilewright::ascendc::detail
