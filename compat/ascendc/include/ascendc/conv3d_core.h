// Conv3D without its element types: the order of its calls, and a block translated to Conv3d::run_tile.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

#include "ascendc/conv3d_block_plan.h"
#include "ascendc/launch.h"
#include "tilewright/error.h"

namespace tilewright::ascendc::detail {

/// How many elements each tensor must have from its pointer on.
struct Conv3dReach {
  std::int64_t input, weight, bias, output;
};

class Conv3dCore {
 public:
  Conv3dCore(DType input, DType weight, DType output, DType bias)
      : input_(input), weight_(weight), output_(output), bias_(bias) {}
  Conv3dCore(const Conv3dCore&) = delete;
  Conv3dCore& operator=(const Conv3dCore&) = delete;
  ~Conv3dCore() { current_block.missed_end |= awaiting_end_; }

  void init(const void* tiling) {
    require(!tiling_, "Init", "it may be called only once");
    require(live_pipes > 0, "Init", "a TPipe must exist first");
    require(tiling != nullptr, "Init", "the tiling is null");
    TConv3DApiTiling copy;
    std::memcpy(&copy, tiling, sizeof copy);
    require(copy.seal == seal_of(copy), "Init", "the tiling must come from a successful GetTiling, unedited");
    tiling_ = copy;
    if (!block_) block_ = signed_size(copy.singleCoreCo, copy.singleCoreDo, copy.singleCoreM);
  }

  void set_block(std::uint64_t channels, std::uint64_t depth, std::uint64_t plane) {
    block_ = signed_size(channels, depth, plane);
  }

  void set_start(std::int64_t input_depth, std::int64_t plane) {
    di_start_ = input_depth;
    m_start_ = plane;
  }

  /// Checks the order of calls and the block, and plans unless the last plan still serves.
  Conv3dReach prepare(bool has_input, bool has_weight, bool has_bias) {
    require(tiling_.has_value(), "IterateAll", "Init must be called first");
    require(!awaiting_end_, "IterateAll", "End must be called after the previous IterateAll");
    require(has_input, "IterateAll", "SetInput must be called first");
    require(has_weight, "IterateAll", "SetWeight must be called first");
    tile_ = checked_tile();
    const std::int64_t channels = tile_.channels.end;
    if (!plan_ || plan_->channels() != channels || plan_->block().bias.has_value() != has_bias) {
      const auto config_of = [&](std::int64_t count) {
        Conv3dConfig config = block_config(*tiling_, count, input_, weight_, output_);
        if (has_bias) config.bias = TensorDesc(bias_, {count});
        return config;
      };
      plan_.emplace(config_of(channels), config_of(tiling_->orgCo));
    }
    const Conv3dConfig& views = plan_->block();
    const Dims& pitch = views.output.strides;
    return {.input = reach_of(views.input),
            .weight = reach_of(views.weight),
            .bias = has_bias ? channels : 0,
            .output = (tile_.depth.size() - 1) * pitch[1] + (channel_blocks(channels) - 1) * pitch[2] +
                      tile_.plane.size() * channel_block};
  }

  /// Follows prepare.
  void run(const void* input, const void* weight, const void* bias, void* output, bool accumulate) {
    tile_.accumulate = accumulate;
    plan_->run(input, weight, bias, output, tile_, *current_weights(own_weights_));
    awaiting_end_ = true;
  }

  void end() {
    require(tiling_.has_value(), "End", "Init must be called first");
    awaiting_end_ = false;
  }

 private:
  [[noreturn]] static void fail(const char* member, const std::string& rule) {
    throw Error(std::string("Conv3D::") + member + ": " + rule);
  }

  static void require(bool holds, const char* member, const char* rule) {
    if (!holds) fail(member, rule);
  }

  static Range checked_range(const char* name, std::int64_t begin, std::int64_t size, std::int64_t extent) {
    if (begin < 0 || size < 1 || size > extent - begin) {
      fail("IterateAll", std::string(name) + " must be positive and stay within the output's " +
                             std::to_string(extent) + ", got " + std::to_string(size) + " from position " +
                             std::to_string(begin));
    }
    return {begin, begin + size};
  }

  /// The block within the view of its own channels.
  [[nodiscard]] Conv3dTile checked_tile() const {
    const Size3 whole = output_size(*tiling_);
    const Range channels = checked_range("singleCo", 0, (*block_)[0], tiling_->orgCo);
    // Only a pointer says where the block starts, so a partial run of 16 channels has to be the tensor's last.
    const std::int64_t partial = channels.end % channel_block;
    if (partial != 0 && partial != tiling_->orgCo % channel_block) {
      fail("IterateAll", "singleCo must be a multiple of 16, or reach from one to the last of the " +
                             std::to_string(tiling_->orgCo) + " channels, got " + std::to_string(channels.end));
    }
    if (di_start_ < 0 || di_start_ % tiling_->strideD != 0) {
      fail("IterateAll",
           "diStartPos must be the first output depth times strideD = " + std::to_string(tiling_->strideD) +
               ", counted in the padded input, got " + std::to_string(di_start_));
    }
    return {.channels = channels,
            .depth = checked_range("singleDo", di_start_ / tiling_->strideD, (*block_)[1], whole[0]),
            .plane = checked_range("singleM", m_start_, (*block_)[2], whole[1] * whole[2])};
  }

  DType input_, weight_, output_, bias_;
  std::optional<TConv3DApiTiling> tiling_;
  std::optional<Size3> block_;  // channels, depth, plane
  std::int64_t di_start_ = 0;
  std::int64_t m_start_ = 0;
  bool awaiting_end_ = false;
  Conv3dTile tile_;
  std::optional<Conv3dBlockPlan> plan_;
  std::shared_ptr<PackedWeights> own_weights_;  // for a kernel that is called, not launched
};

}  // namespace tilewright::ascendc::detail
