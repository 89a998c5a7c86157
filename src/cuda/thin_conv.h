// Convolutions with so few inputs for each output that cuDNN's tensor cores cannot read them.
#pragma once

#include "cuda/convert.h"
#include "cuda/routine.h"
#include "problem/conv.h"

namespace tilewright::detail::gpu {

/// A matrix is a group, a row is an output channel, and a column is an input channel's tap.
View weight_view(const ConvProblem& problem);

/// Null unless the problem is depthwise, or has one group of a few 16-bit channels.
std::unique_ptr<Routine> plan_thin_conv(const ConvProblem& problem);

}  // namespace tilewright::detail::gpu
