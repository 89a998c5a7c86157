#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "tilewright/pointwise.h"

namespace tilewright::detail {

/// All the tensors have the output's shape. The operands are a, b and the output.
std::unique_ptr<Routine> plan_pointwise(const PointwiseConfig& problem, const Kernels& kernels);

}  // namespace tilewright::detail
