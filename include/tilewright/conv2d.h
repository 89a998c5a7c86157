// 2-D convolutions, which run as 3-D ones of depth 1. Each tensor may be of any float type and have any strides, so an
// NHWC one is passed as desc.permuted({0, 3, 1, 2}).
#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/conv3d.h"

namespace tilewright {

/// activation(convolution + bias + residual), with the argument meanings of torch.nn.Conv2d.
struct Conv2dConfig {
  TensorDesc input{};                ///< [N,Cin,H,W]
  TensorDesc weight{};               ///< [Cout,Cin/groups,kH,kW]
  std::optional<TensorDesc> bias{};  ///< [Cout]
  TensorDesc output{};               ///< [N,Cout,Ho,Wo]
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  std::optional<Sizes> padding_after{};  ///< where it differs from the padding before
  PadMode padding_mode = PadMode::constant;
  std::optional<TensorDesc> residual{};  ///< of the output's shape; may be the very same view
  Activation activation{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  Isa isa = Isa::automatic;
};

struct Conv2dArgs {
  ConstTensor input{};
  Weight weight{};
  ConstTensor bias{};
  Tensor output{};
  ConstTensor residual{};
};

class Conv2d : public WeightedPlan {
 public:
  explicit Conv2d(const Conv2dConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const Conv2dConfig& config);

  void run(const Conv2dArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const Conv2dArgs& args, const Threads& threads = {}) const;
};

/// activation(transposed convolution + bias), with the argument meanings of torch.nn.ConvTranspose2d.
struct ConvTranspose2dConfig {
  TensorDesc input{};                ///< [N,Cin,H,W]
  TensorDesc weight{};               ///< [Cin,Cout/groups,kH,kW]
  std::optional<TensorDesc> bias{};  ///< [Cout]
  TensorDesc output{};               ///< [N,Cout,Ho,Wo]
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  Activation activation{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;  ///< automatic or direct
  Isa isa = Isa::automatic;
};

struct ConvTranspose2dArgs {
  ConstTensor input{};
  Weight weight{};
  ConstTensor bias{};
  Tensor output{};
};

class ConvTranspose2d : public WeightedPlan {
 public:
  explicit ConvTranspose2d(const ConvTranspose2dConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const ConvTranspose2dConfig& config);

  void run(const ConvTranspose2dArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ConvTranspose2dArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
