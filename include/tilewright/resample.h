// Pooling, resizing and padding: the operators whose outputs each come from a box of one channel's inputs. Their
// parameters mean what they do in torch.nn.functional.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "tilewright/group_norm.h"
#include "tilewright/sizes.h"

namespace tilewright {

enum class PoolKind : std::uint8_t {
  max,  ///< NaN if the window holds one
  average,
};

struct Pooling {
  PoolKind kind = PoolKind::max;
  Sizes kernel = 2;
  std::optional<Sizes> stride{};  ///< the kernel, if left out
  Sizes padding = 0;              ///< at most half the kernel
  Sizes dilation = 1;             ///< only for max
  bool ceil_mode = false;         ///< keep a last window that hangs over the padding
  bool counts_padding = true;     ///< in the divisor of an average
};

/// Output i of an axis pools the inputs from floor(i * extent / size) up to ceil((i + 1) * extent / size).
struct AdaptivePooling {
  PoolKind kind = PoolKind::average;
  Sizes size = 1;
};

enum class ResizeMode : std::uint8_t {
  nearest,        ///< input floor(i * extent / size); in float32, as in PyTorch, while both are below 2^24
  nearest_exact,  ///< input floor((i + 1/2) * extent / size)
  linear,
};

struct Resizing {
  ResizeMode mode = ResizeMode::nearest;
  Sizes size = 1;
  bool align_corners = false;  ///< only for linear
};

struct Padding {
  Sizes before = 0;  ///< in the constant mode, a negative amount crops
  Sizes after = 0;
  PadMode mode = PadMode::constant;
  float value = 0;
};

using Resampling = std::variant<Pooling, AdaptivePooling, Resizing, Padding>;

/// output = activation(resampling(input_norm(input)) + residual). Each tensor may be of any float type, with any
/// strides.
struct ResampleConfig {
  TensorDesc input{};  ///< [N,C,W], [N,C,H,W] or [N,C,D,H,W]
  Resampling resampling{};
  TensorDesc output{};
  std::optional<TensorDesc> residual{};  ///< of the output's shape; may be the very same view
  Activation activation{};
  std::optional<TensorDesc> statistics{};  ///< a second output, as Conv3d's
  std::optional<Norm> input_norm{};
  Isa isa = Isa::automatic;
};

struct ResampleArgs {
  ConstTensor input{};
  Tensor output{};
  ConstTensor residual{};
  Tensor statistics{};
  NormArgs input_norm{};
};

class Resample : public Plan {
 public:
  explicit Resample(const ResampleConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const ResampleConfig& config);

  void run(const ResampleArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ResampleArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
