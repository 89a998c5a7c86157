// Convolutions with so few inputs for each output that the libraries read them badly.
#pragma once

#include "cuda/convert.h"
#include "cuda/routine.h"
#include "problem/conv.h"

namespace tilewright::detail::gpu {

/// A matrix is a group, a row is an output channel, and a column is an input channel's tap.
View weight_view(const ConvProblem& problem);

/// Null unless the problem is depthwise, or has one group and few 16-bit terms for each output.
std::unique_ptr<Routine> plan_thin_conv(const ConvProblem& problem);

/// Whether cuDNN's tensor cores can read its channels, where they are last.
inline bool has_whole_vectors(const ConvProblem& p) { return p.group_inputs % 8 == 0 && p.group_outputs % 8 == 0; }

}  // namespace tilewright::detail::gpu
