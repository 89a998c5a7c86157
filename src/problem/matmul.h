#pragma once

#include <optional>

#include "core/layout.h"

namespace tilewright::detail {

/// A batch of products. Every batch axis but `b.batch` is indexed by the product.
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

  [[nodiscard]] DType sums_type() const { return a.dtype == DType::i8 ? DType::i32 : DType::f32; }

  Matrices a;
  Matrices b;     ///< its batch lists each distinct matrix once
  Axis b_matrix;  ///< gives each product's index in b.batch
  Axis b_offset;  ///< gives each product's offset in b
  std::optional<Vectors> bias;
  std::optional<Vectors> scale;
  Matrices output;
  Axis output_column;     ///< gives each product's first index in output.columns
  bool strassen = false;  ///< see MatmulConfig
};

}  // namespace tilewright::detail
