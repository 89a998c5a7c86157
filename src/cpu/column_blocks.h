// Conversions that cut rows into blocks of columns, or join such blocks: a matrix and FRACTAL_NZ, or channels last and
// NDC1HWC0. Values and padding are written in one pass, which follows both sides' cache lines in order.
#pragma once

#include <memory>

#include "core/boxes.h"
#include "core/routine.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

/// Null unless the conversion splits rows or, without `splits`, joins them.
std::unique_ptr<Routine> plan_column_blocks(const TransDataProblem& problem, const Kernels& kernels, bool splits);

}  // namespace tilewright::detail
