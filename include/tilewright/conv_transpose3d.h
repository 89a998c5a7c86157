#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/conv3d.h"

namespace tilewright {

/// activation(transposed convolution + bias), with the argument meanings of torch.nn.functional.conv_transpose3d. Each
/// tensor may be of any float type. Padding channels are treated as by Conv3d.
struct ConvTranspose3dConfig {
  TensorDesc input{};                ///< logically [N,Cin,D,H,W]
  TensorDesc weight{};               ///< [Cin,Cout/groups,kD,kH,kW]
  std::optional<TensorDesc> bias{};  ///< [Cout]
  TensorDesc output{};               ///< logically [N,Cout,Do,Ho,Wo]
  Size3 stride = 1;
  Size3 padding = 0;         ///< cut from both ends of the output
  Size3 output_padding = 0;  ///< added at its far end; less than the stride or the dilation
  Size3 dilation = 1;
  std::int64_t groups = 1;
  Format input_format = Format::NCDHW;   ///< NCDHW, NDHWC or NDC1HWC0
  Format output_format = Format::NCDHW;  ///< likewise
  Activation activation{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;  ///< automatic or direct
  Isa isa = Isa::automatic;
  bool scaled = false;  ///< whether a run is given a scale and a shift, which come before the activation
};

struct ConvTranspose3dArgs {
  ConstTensor input{};
  Weight weight{};
  ConstTensor bias{};
  Tensor output{};
  ConstTensor scale{};  ///< these two are dense float32 [Cout]
  ConstTensor shift{};
};

class ConvTranspose3d : public WeightedPlan {
 public:
  explicit ConvTranspose3d(const ConvTranspose3dConfig& config);

  /// The logical shape [N,Cout,Do,Ho,Wo], which stored_shape() turns into config.output's; that field is not read.
  static Dims output_shape(const ConvTranspose3dConfig& config);

  void run(const ConvTranspose3dArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ConvTranspose3dArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
