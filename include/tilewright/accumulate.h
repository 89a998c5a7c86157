#pragma once

#include "tilewright/plan.h"

namespace tilewright {

/// sums += patch * weights, as a sliding window needs. The product is rounded to float32 before it is added. All may
/// have any strides: `sums` is usually a box of a larger tensor, and a mirrored patch is one with negative strides.
struct AccumulateConfig {
  TensorDesc patch{};    ///< of any float type
  TensorDesc weights{};  ///< of any float type; it broadcasts to the patch as in NumPy
  TensorDesc sums{};     ///< float32, of the patch's shape
  Isa isa = Isa::automatic;
};

struct AccumulateArgs {
  ConstTensor patch{};
  ConstTensor weights{};
  Tensor sums{};
};

class Accumulate : public Plan {
 public:
  explicit Accumulate(const AccumulateConfig& config);

  void run(const AccumulateArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const AccumulateArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
