#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tilewright/activation.h"
#include "tilewright/format.h"
#include "tilewright/group_norm.h"
#include "tilewright/plan.h"
#include "tilewright/sizes.h"

namespace tilewright {

/// One value each for depth, height and width. A single value stands for all three.
struct Size3 : std::array<std::int64_t, 3> {
  constexpr Size3(std::int64_t all = 0) : Size3(all, all, all) {}
  constexpr Size3(std::int64_t depth, std::int64_t height, std::int64_t width) : array{depth, height, width} {}
};

/// The zeros around the input on each axis.
struct Padding3 {
  constexpr Padding3(std::int64_t all = 0) : before(all), after(all) {}
  constexpr Padding3(std::int64_t depth, std::int64_t height, std::int64_t width)
      : before(depth, height, width), after(before) {}
  constexpr Padding3(const Size3& leading, const Size3& trailing) : before(leading), after(trailing) {}

  /// The padding that keeps the extents at stride 1. An odd zero goes after, as in PyTorch.
  static Padding3 same(const Size3& kernel, const Size3& dilation = 1);

  Size3 before;
  Size3 after;
};

enum class ConvAlgorithm : std::uint8_t {
  automatic,  ///< chosen from the shapes and the instruction set
  direct,     ///< a NaN or infinity reaches only the outputs whose window holds it
  winograd,   ///< up to 8 taps an axis, and in the plane stride 4 and dilation 64; a NaN or infinity fills its tile
};

/// Cross-correlation plus bias, with the argument meanings of torch.nn.functional.conv3d, and the layers around it:
///
///   output = activation((convolution(upsample(input_norm(input))) + bias) * scale + shift + residual)
///
/// Each tensor may be of any float type. Padding channels of an NDC1HWC0 output are written as zero; those of an input
/// are never read. An output that is a slice of a larger tensor concatenates at no cost.
struct Conv3dConfig {
  TensorDesc input{};                ///< logically [N,Cin,D,H,W]
  TensorDesc weight{};               ///< logically [Cout,Cin/groups,kD,kH,kW]
  std::optional<TensorDesc> bias{};  ///< [Cout]
  TensorDesc output{};               ///< logically [N,Cout,Do,Ho,Wo]
  Size3 stride = 1;
  Padding3 padding = 0;
  Size3 dilation = 1;
  std::int64_t groups = 1;
  Format input_format = Format::NCDHW;   ///< NCDHW, NDHWC or NDC1HWC0
  Format weight_format = Format::NCDHW;  ///< NCDHW, NDHWC or FRACTAL_Z_3D
  Format output_format = Format::NCDHW;  ///< NCDHW, NDHWC or NDC1HWC0
  std::optional<Dims> weight_shape{};    ///< the logical shape; needed for FRACTAL_Z_3D
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  Isa isa = Isa::automatic;
  std::optional<TensorDesc> residual{};  ///< of the output's shape and format; may be the very same view
  Activation activation{};
  /// A second output, float32 [N,Cout,2], for a Norm: each channel's mean and biased variance, as `output` stores it.
  std::optional<TensorDesc> statistics{};
  std::optional<Norm> input_norm{};  ///< the zero padding is added after it; without statistics, it costs a pass
  bool tf32 = false;                 ///< a GPU may round float32 factors to 11 bits, to use its tensor cores

  // The rest is for the CPU only.
  std::array<PadMode, 3> padding_mode{};  ///< for each axis; the constant is zero
  Size3 upsample = 1;                     ///< how often each input position is repeated, before the padding
  bool scaled = false;                    ///< whether a run is given a scale and a shift
  /// From 0 to 1: how much of the time for packing the weight the automatic choice counts. Raise it for a weight that
  /// is not kept packed, or to favour algorithms whose packed weights are small.
  double packing_share = 0;
  /// Lets a plan with very few outputs keep a float16 weight in 16 bits, which halves its time and changes no result.
  /// Its packing_key() then differs from that of a larger input.
  bool packs_for_size = false;
};

struct Conv3dArgs {
  ConstTensor input{};
  Weight weight{};
  ConstTensor bias{};
  Tensor output{};
  ConstTensor residual{};
  Tensor statistics{};
  NormArgs input_norm{};
  ConstTensor scale{};  ///< these two are dense float32 [Cout]
  ConstTensor shift{};
};

/// One block of one batch item's output.
struct Conv3dTile {
  std::int64_t batch = 0;
  Range channels{};
  Range depth{};
  Range plane{};            ///< indices h * Wo + w
  bool accumulate = false;  ///< add the result, bias included, to what the output holds, and round once
};

class Conv3d : public WeightedPlan {
 public:
  explicit Conv3d(const Conv3dConfig& config);

  /// The logical shape [N,Cout,Do,Ho,Wo], which stored_shape() turns into config.output's; that field is not read.
  static Dims output_shape(const Conv3dConfig& config);

  void run(const Conv3dArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const Conv3dArgs& args, const Threads& threads = {}) const;

  /// Computes one block on the calling thread, with the bits that run() gives it. `args` are the whole tensors. No
  /// output outside the block is touched, except that a block with the last channel also zeroes its padding channels.
  /// Only the block must not overlap the other arguments. workspace(Threads(1)) gives the sizes.
  /// A plan that writes statistics has no tiles, and one with a residual, a scale or an activation cannot accumulate.
  void run_tile(const Conv3dArgs& args, const Conv3dTile& tile, Workspace workspace) const;
  void run_tile(const Conv3dArgs& args, const Conv3dTile& tile) const;
};

}  // namespace tilewright
