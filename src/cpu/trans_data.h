#pragma once

#include <memory>

#include "core/format_layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/routine.h"

namespace tilewright::detail {

struct TransDataProblem {
  enum Operand { input_operand, output_operand };

  DType dtype;
  Dims shape;  ///< logical
  Index groups;
  FormatLayout input;
  FormatLayout output;
};

std::unique_ptr<Routine> plan_trans_data(TransDataProblem problem, const Kernels& kernels);

}  // namespace tilewright::detail
