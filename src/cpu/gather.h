// Bringing tiles from wherever they lie into dense buffers.
#pragma once

#include <cstddef>

#include "core/layout.h"
#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

/// A block of a matrix in the caller's memory. Element (r, c) is at data + row_axis.offset(r) + column_axis.offset(c).
struct Block {
  [[nodiscard]] Block part(Range some_rows, Range some_columns) const {
    return {data, row_axis, column_axis, shifted(some_rows, rows.begin), shifted(some_columns, columns.begin)};
  }

  [[nodiscard]] Block transposed() const { return {data, column_axis, row_axis, columns, rows}; }

  /// Calls visit(row, column, row run, column run) for each evenly strided piece, with its position in the block.
  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    row_axis.for_each_run(rows, [&](Index row, const Run& down) {
      column_axis.for_each_run(columns, [&](Index column, const Run& across) { visit(row, column, down, across); });
    });
  }

  std::byte* data;
  const Axis& row_axis;
  const Axis& column_axis;
  Range rows;
  Range columns;
};

struct FloatRows {
  [[nodiscard]] FloatRows at(Index row, Index column = 0) const { return {data + row * pitch + column, pitch}; }

  float* data;
  Index pitch;
};

/// A copy from one element type to another.
struct Converter {
  Converter(const Kernels& kernels, DType from, DType to)
      : kernel(kernels.copy(from, to)), from_size(size_of(from)), to_size(size_of(to)) {}

  /// `to` is row-major, with `pitch` elements from row to row.
  void gather(const Block& from, void* to, Index pitch) const;
  void scatter(const void* from, Index pitch, const Block& to) const;
  /// For a converter from floats to float32: the block where it lies if its rows are of that type and dense, and else
  /// gathered into `buffer`.
  FloatRows floats(const Block& from, void* buffer, Index pitch) const;

  CopyKernel kernel;
  Index from_size;
  Index to_size;
};

/// Reads a vector of per-column values as float32, or as int32 if it is int32. Scale words are decoded.
class ColumnReader {
 public:
  ColumnReader() = default;
  ColumnReader(const Kernels& kernels, DType dtype, Index stride);
  ColumnReader(const Kernels& kernels, const TensorDesc& vector)
      : ColumnReader(kernels, vector.dtype, vector.shape[0] > 1 ? vector.strides[0] : 0) {}

  /// Returns the values of `columns`, either in place or in `buffer`. A null `data` gives null.
  const void* read(const std::byte* data, Range columns, void* buffer) const;
  const float* read_floats(const std::byte* data, Range columns, void* buffer) const {
    return static_cast<const float*>(read(data, columns, buffer));
  }

 private:
  CopyKernel copy_ = nullptr;
  Index size_ = 0;
  Index stride_ = 0;
};

}  // namespace tilewright::detail
