#pragma once

#include <optional>

#include "tilewright/activation.h"
#include "tilewright/plan.h"

namespace tilewright {

/// LayerNorm or RMS norm over one axis, at each position of the others:
///
///   output = activation((x - mean) / sqrt(mean of (x - mean)^2 + eps) * gamma + beta)
///
/// Each tensor may be of any float type. The output may be the very same view as the input.
struct ChannelNormConfig {
  TensorDesc input{};
  std::optional<TensorDesc> gamma{};  ///< [C]; 1 if left out
  std::optional<TensorDesc> beta{};   ///< [C]; 0 if left out
  TensorDesc output{};
  int axis = 1;      ///< a negative one counts from the end
  bool rms = false;  ///< take the mean as zero
  double eps = 1e-5;
  Activation activation{};
  Isa isa = Isa::automatic;
  bool eps_is_least = false;  ///< the mean of the squares is raised to eps, and not increased by it
};

struct ChannelNormArgs {
  ConstTensor input{};
  ConstTensor gamma{};
  ConstTensor beta{};
  Tensor output{};
};

class ChannelNorm : public Plan {
 public:
  explicit ChannelNorm(const ChannelNormConfig& config);

  void run(const ChannelNormArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ChannelNormArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
