#pragma once

#include <optional>

#include "problem/volume.h"
#include "tilewright/group_norm.h"

namespace tilewright::detail {

/// output = norm.activation(norm(input) + residual).
struct GroupNormProblem {
  enum Operand { input_operand, output_operand, residual_operand, statistics_operand, gamma_operand, beta_operand };

  PerAxis<Index> extents{};
  Index channels = 0;
  VolumeLayout input{};
  VolumeLayout output{};  ///< its padding channels are written as zero
  std::optional<VolumeLayout> residual{};
  Norm norm{};  ///< its groups are not 0
};

}  // namespace tilewright::detail
