#pragma once

#include <optional>

#include "tilewright/activation.h"
#include "tilewright/binary_op.h"
#include "tilewright/plan.h"

namespace tilewright {

/// output = activation(op(a, b)), or activation(a) without b, in float32 and rounded once. a and b broadcast as
/// in NumPy. Each tensor may be of any float type. The output may be the very same view as either.
struct PointwiseConfig {
  TensorDesc a{};
  std::optional<TensorDesc> b{};
  TensorDesc output{};
  BinaryOp op = BinaryOp::add;
  Activation activation{};
  Isa isa = Isa::automatic;
};

struct PointwiseArgs {
  ConstTensor a{};
  ConstTensor b{};
  Tensor output{};
};

/// It needs no workspace.
class Pointwise : public Plan {
 public:
  explicit Pointwise(const PointwiseConfig& config);

  /// The shape that config.output must have; that field is not read.
  static Dims output_shape(const PointwiseConfig& config);

  void run(const PointwiseArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const PointwiseArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
