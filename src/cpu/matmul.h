#pragma once

#include <memory>
#include <optional>

#include "core/layout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/routine.h"

namespace tilewright::detail {

/// A batch of products. All batch axes have the same extent, and all but `b.batch` are indexed by the product.
struct MatmulProblem {
  enum Operand { a_operand, b_operand, bias_operand, scale_operand, output_operand };

  struct Matrices {
    DType dtype = DType::f32;
    Axis batch;
    Axis rows;
    Axis columns;
  };
  struct Vectors {
    DType dtype = DType::f32;
    Axis batch;
    Index stride = 0;
  };

  Matrices a;
  Matrices b;     ///< its batch lists each distinct matrix once
  Axis b_matrix;  ///< gives each product's index in b.batch
  std::optional<Vectors> bias;
  std::optional<Vectors> scale;
  Matrices output;
  Axis output_column;  ///< gives each product's first index in output.columns
};

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, const Kernels& kernels);

}  // namespace tilewright::detail
