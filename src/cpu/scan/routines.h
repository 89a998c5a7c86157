// The steps around a network that take a whole scan to its labels.
#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "problem/zoom.h"
#include "tilewright/accumulate.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_zoom(ZoomProblem problem, const Kernels& kernels);
/// For one tap on each axis, and one type.
std::unique_ptr<Routine> plan_pick(ZoomProblem problem);
/// For at most two taps on each axis.
std::unique_ptr<Routine> plan_zoom_labels(ZoomProblem problem, const std::vector<std::int32_t>& labels, bool regions,
                                          const Kernels& kernels);
/// The weights have been broadcast. The operands are in the order of the fields.
std::unique_ptr<Routine> plan_accumulate(const AccumulateConfig& problem, const Kernels& kernels);

}  // namespace tilewright::detail
