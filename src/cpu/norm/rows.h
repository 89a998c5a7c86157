#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "problem/rows.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_rows(const RowsProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
