#pragma once

#include <memory>

#include "core/routine.h"
#include "problem/linear.h"

namespace tilewright::detail {

/// The operands are x, the residual and the output.
std::unique_ptr<Routine> plan_linear(const LinearProblem& problem);

}  // namespace tilewright::detail
