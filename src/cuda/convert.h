// The pass before or after a library call: it stages an operand that the library cannot read, or finishes its sums.
#pragma once

#include <array>

#include "core/layout.h"
#include "tilewright/activation.h"
#include "tilewright/threads.h"

namespace tilewright::detail::gpu {

/// A batch of matrices. For volumes, the rows are positions and the columns are channels.
struct View {
  [[nodiscard]] constexpr Index offset(Index matrix, Index row, Index column) const {
    return run_at(matrix, row, column, false).offset;
  }

  /// From that element on, down its column or along its row.
  [[nodiscard]] constexpr Run run_at(Index matrix, Index row, Index column, bool down) const {
    const Index place = period > 1 ? divide(first_matrix + matrix, period).rest : 0;
    const Run of_rows = rows.run_at(first_row + place * row_step + row);
    const Run of_columns = columns.run_at(place * column_step + column);
    return {batch.offset(first_matrix + matrix) + of_rows.offset + of_columns.offset,
            down ? of_rows.length : of_columns.length, down ? of_rows.stride : of_columns.stride};
  }

  [[nodiscard]] bool is_plain() const {
    return period == 1 && batch.is_plain() && rows.is_plain() && columns.is_plain();
  }

  /// The same view of that memory, counted from another matrix and row.
  [[nodiscard]] View at(std::byte* address, Index matrix = 0, Index row = 0) const {
    View view = *this;
    view.data = address;
    view.first_matrix = matrix;
    view.first_row = row;
    return view;
  }

  DType dtype = DType::f32;
  Axis batch{};
  Axis rows{};
  Axis columns{};
  /// That many matrices in turn lie along a diagonal: each starts so many rows and columns after the one before.
  Index period = 1;
  Index row_step = 0;
  Index column_step = 0;
  std::byte* data = nullptr;  ///< null stands for zeros
  Index first_matrix = 0;
  Index first_row = 0;
};

/// One value for each matrix and column.
struct PerColumn {
  [[nodiscard]] constexpr Index offset(Index matrix, Index column) const {
    return batch.offset(first_matrix + matrix) + column * stride;
  }

  DType dtype = DType::f32;
  Axis batch{};
  Index stride = 0;
  const std::byte* data = nullptr;  ///< null if it is left out
  Index first_matrix = 0;
};

/// to = activation((from + bias) * scale + addend), in float32 and rounded once. int8 is copied as it is, and int32
/// takes its bias as an integer. `to` may be the very same view as `from` or `addend`.
struct Conversion {
  Index matrices = 0;
  Index rows = 0;
  Index columns = 0;
  View from{};
  View to{};
  Index padding_rows = 0;  ///< of zeros, after the others
  Index padding_columns = 0;
  PerColumn bias{};
  PerColumn scale{};
  View addend{};
  Activation activation{};
};

void convert(const Conversion& conversion, Stream stream);

}  // namespace tilewright::detail::gpu
