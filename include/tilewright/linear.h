#pragma once

#include <optional>

#include "tilewright/activation.h"
#include "tilewright/layer.h"
#include "tilewright/plan.h"

namespace tilewright {

/// output = activation(layer(x) + residual). The plan keeps the layer, and runs on its instruction set.
struct LinearConfig {
  TensorDesc x{};  ///< [...,K]. Every tensor may be of any float type
  Layer layer{};
  std::optional<TensorDesc> residual{};  ///< [...,N]
  TensorDesc output{};                   ///< [...,N]; it may be the very same view as x or the residual
  Activation activation{};
};

struct LinearArgs {
  ConstTensor x{};
  ConstTensor residual{};
  Tensor output{};
};

class Linear : public Plan {
 public:
  explicit Linear(const LinearConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const LinearConfig& config);

  void run(const LinearArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const LinearArgs& args, const Threads& threads = {}) const;
};

/// output = second(activation(first(x))) + residual. The hidden values exist only for a few rows at a time. Where
/// they are rounded to int8, a GELU is first computed to within 2e-6.
struct MlpConfig {
  TensorDesc x{};
  Layer first{};
  Layer second{};  ///< with no LayerNorm; it may be int8 only if the first is
  std::optional<TensorDesc> residual{};
  TensorDesc output{};  ///< it may be the very same view as x or the residual
  Activation activation = Activation::Kind::gelu;
};

class Mlp : public Plan {
 public:
  explicit Mlp(const MlpConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const MlpConfig& config);

  void run(const LinearArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const LinearArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
