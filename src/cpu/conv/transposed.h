#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "problem/conv.h"

namespace tilewright::detail {

/// In `problem`, input i and tap t of an axis reach output i * stride + t * dilation - padding. The weight's first axis
/// is one group's outputs, and its second is all the inputs.
std::unique_ptr<Routine> plan_conv_transpose3d(const ConvProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
