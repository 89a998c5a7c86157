#pragma once

#include <memory>

#include "core/boxes.h"
#include "core/routine.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem, const Kernels& kernels);

/// For tests: plans write past the caches at any size. No other thread may be planning.
void stream_small_outputs(bool on);

}  // namespace tilewright::detail
