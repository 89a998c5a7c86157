#pragma once

#include "tilewright/plan.h"

namespace tilewright {

/// Softmax over one axis. Each tensor may be of any float type. The output may be the very same view as the input.
struct ChannelSoftmaxConfig {
  TensorDesc input{};
  TensorDesc output{};
  int axis = 1;  ///< a negative one counts from the end
  Isa isa = Isa::automatic;
};

struct ChannelSoftmaxArgs {
  ConstTensor input{};
  Tensor output{};
};

class ChannelSoftmax : public Plan {
 public:
  explicit ChannelSoftmax(const ChannelSoftmaxConfig& config);

  void run(const ChannelSoftmaxArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ChannelSoftmaxArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
