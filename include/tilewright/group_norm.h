#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/activation.h"
#include "tilewright/format.h"
#include "tilewright/plan.h"

namespace tilewright {

/// GroupNorm or InstanceNorm, then an activation: activation((x - mean) / sqrt(variance + eps) * gamma + beta). The
/// mean and the biased variance are those of a group of channels in one batch item.
struct Norm {
  /// float32 [N,C,2]: each channel's mean and biased variance, as Conv3d writes them. Groups are pooled from these.
  std::optional<TensorDesc> statistics{};
  std::optional<TensorDesc> gamma{};  ///< [C], any float type; 1 if left out
  std::optional<TensorDesc> beta{};   ///< [C], any float type; 0 if left out
  std::int64_t groups = 0;            ///< divides C; 0 is one group per channel, which is InstanceNorm
  double eps = 1e-5;
  Activation activation{};
};

struct NormArgs {
  ConstTensor statistics{};
  ConstTensor gamma{};
  ConstTensor beta{};
};

/// Applies a Norm in one pass, or in two if it has no statistics. Each tensor may be of any float type. The output may
/// be the very same view as the input or the residual.
struct GroupNormConfig {
  TensorDesc input{};  ///< logically [N,C,D,H,W]
  Norm norm{};
  std::optional<TensorDesc> residual{};  ///< of the output's shape and format; added before the activation
  TensorDesc output{};
  Format input_format = Format::NCDHW;   ///< NCDHW, NDHWC or NDC1HWC0
  Format output_format = Format::NCDHW;  ///< likewise
  std::optional<Dims> shape{};           ///< the logical shape; needed when both formats are NDC1HWC0
  Isa isa = Isa::automatic;
};

struct GroupNormArgs {
  ConstTensor input{};
  NormArgs norm{};
  ConstTensor residual{};
  Tensor output{};
};

class GroupNorm : public Plan {
 public:
  explicit GroupNorm(const GroupNormConfig& config);

  void run(const GroupNormArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const GroupNormArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
