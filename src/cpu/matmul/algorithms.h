// The ways to compute a batch of products, and the choice among them.
#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/gather.h"
#include "cpu/scatter.h"
#include "problem/matmul.h"

namespace tilewright::detail {

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// Any problem: packs the right side into panels, and gathers the left a strip at a time.
std::unique_ptr<Routine> plan_blocked_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// Floats with plain axes and a right side that stays in the level 1 cache: no packing, and many products to a call.
std::unique_ptr<Routine> plan_small_matmul(const MatmulProblem& problem, const Kernels& kernels);
/// Whether that routine reads a column-major left side where it lies.
bool reads_left_by_columns(const MatmulProblem& problem, const Kernels& kernels);

/// One of the two above. The choice does not depend on the layout of the right side.
std::unique_ptr<Routine> plan_tiled_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// For a problem with no empty side. Null unless the batch is the innermost axis of an operand, and tiles of several
/// products fit in the cache.
std::unique_ptr<Routine> plan_interleaved_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// For a problem with no empty side. Null unless the output is column-major, and the transposed product saves
/// transposing.
std::unique_ptr<Routine> plan_swapped_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// Null unless the problem is large and all float32, its operands have dense rows or columns, and its output dense
/// rows.
std::unique_ptr<Routine> plan_strassen_matmul(const MatmulProblem& problem, const Kernels& kernels);

/// Lets it take problems of any size, so that tests can reach its corners.
void split_small_products(bool on);

/// With more rows than this, panels are the better packed form.
inline constexpr Index thin_side = 8;

/// Floats with few rows, or columns if `swapped`. The other operand has plain axes, one of them contiguous, and is read
/// once.
std::unique_ptr<Routine> plan_thin_matmul(const MatmulProblem& problem, const Kernels& kernels, bool swapped);

inline bool is_plain(const MatmulProblem::Matrices& matrices) {
  return matrices.rows.is_plain() && matrices.columns.is_plain();
}

inline bool is_row_major(const MatmulProblem::Matrices& matrices) {
  return is_plain(matrices) && matrices.columns.inner().stride == 1;
}

inline bool is_column_major(const MatmulProblem::Matrices& matrices) {
  return matrices.rows.inner().stride == 1 && matrices.columns.inner().stride != 1;
}

inline Block block_of(const MatmulProblem::Matrices& matrices, std::byte* data, Index matrix, Range rows,
                      Range columns) {
  return {data + matrices.batch.offset(matrix) * size_of(matrices.dtype), matrices.rows, matrices.columns, rows,
          columns};
}

/// Finishes the sums of a block of one product, and writes them.
class MatmulOutput {
 public:
  MatmulOutput(const MatmulProblem& problem, const Kernels& kernels);

  /// `buffer` has room for two floats per column.
  Epilogue epilogue(const Operands& operands, Index product, Range columns, std::byte* buffer) const;
  [[nodiscard]] Block block(const Operands& operands, Index product, Range rows, Range columns) const;
  [[nodiscard]] const Scatter& scatter() const { return scatter_; }

 private:
  const MatmulProblem& problem_;
  Scatter scatter_;
  ColumnReader bias_;
  ColumnReader scale_;
};

/// For routines that read the weight in place, its packed form is a dense copy in its own type.
class DenseWeight final : public Packing {
 public:
  DenseWeight(const MatmulProblem::Matrices& weight, const Kernels& kernels, bool column_major);

  [[nodiscard]] std::string key() const override;
  [[nodiscard]] Index size() const override;
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override;

  [[nodiscard]] const MatmulProblem::Matrices& dense() const { return dense_; }
  [[nodiscard]] const MatmulProblem::Matrices& layout(const Operands& operands) const {
    return operands.packed != nullptr ? dense_ : given_;
  }
  static std::byte* data(const Operands& operands) {
    return operands.packed != nullptr ? const_cast<std::byte*>(operands.packed)
                                      : operands.data[MatmulProblem::b_operand];
  }

 private:
  const MatmulProblem::Matrices& given_;
  MatmulProblem::Matrices dense_;
  Converter copy_;
  bool column_major_;
};

}  // namespace tilewright::detail
