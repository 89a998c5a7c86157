#pragma once

#include "cpu/conv/conv3d.h"

namespace tilewright::detail {

/// Any convolution, as a product whose left rows are read in place from a patch.
std::unique_ptr<ConvRoutine> plan_direct_conv(const ConvProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
