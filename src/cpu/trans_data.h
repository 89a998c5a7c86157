#pragma once

#include <memory>

#include "core/boxes.h"
#include "core/routine.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
