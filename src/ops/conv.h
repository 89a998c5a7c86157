// The checks of the 3-D convolutions, which the 2-D ones share.
#pragma once

#include "problem/conv.h"
#include "tilewright/conv_transpose3d.h"

namespace tilewright::detail {

Dims output_shape_of(const Conv3dConfig& config);
Dims output_shape_of(const ConvTranspose3dConfig& config);

/// The scale, and the shift.
inline std::optional<TensorDesc> factors_of(const ConvProblem& problem) {
  return problem.scales > 0 ? std::optional(TensorDesc(DType::f32, {problem.scales})) : std::nullopt;
}

ConvProblem problem_of(const Conv3dConfig& config);
ConvProblem problem_of(const ConvTranspose3dConfig& config);

}  // namespace tilewright::detail
