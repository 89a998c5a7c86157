#pragma once

#include "tilewright/plan.h"

namespace tilewright {

/// output = lhs @ rhs, with either operand stored transposed. Ranks are 2 or more and may differ; batch axes broadcast.
/// Types are as for Matmul.
struct BatchMatmulConfig {
  TensorDesc lhs{};     ///< [...,M,K], or [...,K,M] with adj_x
  TensorDesc rhs{};     ///< [...,K,N], or [...,N,K] with adj_y
  TensorDesc output{};  ///< [...,M,N]
  bool adj_x = false;
  bool adj_y = false;
  Isa isa = Isa::automatic;
  bool tf32 = false;  ///< a GPU may round float32 factors to 11 bits, to use its tensor cores
};

struct BatchMatmulArgs {
  ConstTensor lhs{};
  Weight rhs{};
  Tensor output{};
};

class BatchMatmul : public WeightedPlan {
 public:
  explicit BatchMatmul(const BatchMatmulConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const BatchMatmulConfig& config);

  void run(const BatchMatmulArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const BatchMatmulArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
