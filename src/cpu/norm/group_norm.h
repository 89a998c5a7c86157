#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "problem/group_norm.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_group_norm(const GroupNormProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
