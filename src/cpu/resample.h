#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "problem/resample.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_resample(const ResampleProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
