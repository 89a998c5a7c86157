// cuBLASLt reads and writes in place whatever strides can express. The rest goes through the workspace.
#include <algorithm>
#include <optional>

#include "cuda/convert.h"
#include "cuda/libraries.h"
#include "cuda/routine.h"
#include "problem/matmul.h"

namespace tilewright::detail::gpu {
namespace {

/// How cuBLASLt can see those matrices, if it can.
std::optional<GemmMatrix> as_strides(const View& view, Index rows, Index columns) {
  if (!view.batch.is_plain() || !view.rows.is_plain() || !view.columns.is_plain()) return {};
  const Index down = view.rows.inner().stride;
  const Index across = view.columns.inner().stride;
  const Index next = view.batch.extent() > 1 ? view.batch.inner().stride + view.column_step * across : 0;
  for (const bool row_major : {true, false}) {
    const Index length = row_major ? columns : rows;
    const Index lines = row_major ? rows : columns;
    const Index pitch = lines == 1 ? length : row_major ? down : across;
    const bool contiguous = length == 1 || (row_major ? across : down) == 1;
    if (contiguous && pitch >= length && pitch <= library_limit && next >= 0) return GemmMatrix{row_major, pitch, next};
  }
  return {};
}

PerColumn per_column(const std::optional<MatmulProblem::Vectors>& given, const std::byte* data, Index matrix) {
  return given ? PerColumn{given->dtype, given->batch, given->stride, data, matrix} : PerColumn();
}

class GpuMatmul final : public GpuRoutine {
 public:
  GpuMatmul(const MatmulProblem& problem, bool tf32)
      : problem_(problem),
        batch_(problem.a.batch.extent()),
        rows_(problem.a.rows.extent()),
        depth_(problem.a.columns.extent()),
        columns_(problem.b.columns.extent()),
        a_{{problem.a.dtype, problem.a.batch, problem.a.rows, problem.a.columns}},
        b_{{problem.b.dtype, problem.b_offset, problem.b.rows, problem.b.columns}},
        output_{{problem.output.dtype, problem.output.batch, problem.output.rows, problem.output.columns}} {
    if (batch_ == 0 || rows_ == 0 || columns_ == 0) return;
    if (problem.output_column.inner().stride != 0) {
      output_.view.period = batch_;
      output_.view.column_step = columns_;
    }
    const DType factors = a_.view.dtype == b_.view.dtype ? a_.view.dtype : DType::f32;
    const bool integer = factors == DType::i8;
    padded_depth_ = round_up(depth_, integer ? 16 : 1);
    padded_columns_ = round_up(columns_, integer ? 16 : 1);
    require(std::max(padded_depth_, padded_columns_) <= library_limit, "on a GPU, K and N must be at most ",
            library_limit, ", got ", depth_, " and ", columns_);
    if (!integer && depth_ > 0) {
      if (a_.view.dtype == factors) a_.in_place = as_strides(a_.view, rows_, depth_);
      if (b_.view.dtype == factors) b_.in_place = as_strides(b_.view, depth_, columns_);
      const bool plain = !problem.bias && !problem.scale;
      if (plain && (output_.view.dtype == factors || output_.view.dtype == DType::f32))
        output_.in_place = as_strides(output_.view, rows_, columns_);
    }
    const DType sums = output_.in_place ? output_.view.dtype : problem.sums_type();
    choose_pieces(factors);
    Gemm gemm{factors,
              sums,
              piece_batch_,
              piece_rows_,
              padded_depth_,
              padded_columns_,
              place(a_, factors, piece_rows_, padded_depth_, true),
              place(b_, factors, padded_depth_, padded_columns_, !integer),
              place(output_, sums, piece_rows_, padded_columns_, true),
              tf32};
    if (depth_ == 0) return;
    whole_ = plan_gemm(gemm);
    if (batch_ % piece_batch_ != 0) gemm.batch = batch_ % piece_batch_;
    if (rows_ % piece_rows_ != 0) gemm.rows = rows_ % piece_rows_;
    if (gemm.batch != piece_batch_ || gemm.rows != piece_rows_) last_ = plan_gemm(gemm);
    library_buffer_ = add_buffer(std::max(whole_->workspace_bytes(), last_ ? last_->workspace_bytes() : 0));
  }

  [[nodiscard]] std::string_view name() const override { return "cublaslt"; }

 private:
  struct Operand {
    /// Where cuBLASLt finds a piece.
    [[nodiscard]] std::byte* address(std::byte* data, std::byte* workspace, Index matrix, Index row) const {
      return in_place ? data + view.offset(matrix, row, 0) * size_of(view.dtype) : workspace + buffer;
    }

    View view;
    std::optional<GemmMatrix> in_place{};
    View staged{};
    Index buffer = 0;
  };

  /// A piece is some whole products, or some rows of one.
  void choose_pieces(DType factors) {
    const Index per_row = (a_.in_place ? 0 : padded_depth_ * size_of(factors)) +
                          (output_.in_place ? 0 : padded_columns_ * size_of(DType::f32));
    const Index per_b = b_.in_place ? 0 : padded_depth_ * padded_columns_ * size_of(factors);
    const auto fitting = [](Index bytes) { return bytes > 0 ? staging_bytes / bytes : library_limit; };
    piece_rows_ = even_piece(rows_, fitting(per_row));
    piece_batch_ =
        piece_rows_ < rows_ ? 1 : even_piece(batch_, std::min(most_gemm_batch, fitting(per_row * rows_ + per_b)));
  }

  /// Gives the operand a buffer if it needs one.
  GemmMatrix place(Operand& operand, DType dtype, Index rows, Index columns, bool row_major) {
    if (operand.in_place) return *operand.in_place;
    const Index pitch = row_major ? columns : rows;
    operand.staged = {
        dtype, {piece_batch_, rows * columns}, {rows, row_major ? pitch : 1}, {columns, row_major ? 1 : pitch}};
    operand.buffer = add_buffer(piece_batch_ * rows * columns * size_of(dtype));
    return {row_major, pitch, rows * columns};
  }

  void queue(const Operands& operands, std::byte* workspace, Stream stream) const override {
    for (Index matrix = 0; matrix < batch_; matrix += piece_batch_) {
      const Index matrices = std::min(piece_batch_, batch_ - matrix);
      if (!b_.in_place) {
        convert({matrices, depth_, columns_, b_.view.at(operands.data[MatmulProblem::b_operand], matrix),
                 b_.staged.at(workspace + b_.buffer), padded_depth_ - depth_, padded_columns_ - columns_},
                stream);
      }
      for (Index row = 0; row < rows_; row += piece_rows_) {
        queue_piece(operands, workspace, {matrix, matrix + matrices}, {row, std::min(row + piece_rows_, rows_)},
                    stream);
      }
    }
  }

  void queue_piece(const Operands& operands, std::byte* workspace, Range matrices, Range rows, Stream stream) const {
    const auto& data = operands.data;
    std::byte* left = a_.address(data[MatmulProblem::a_operand], workspace, matrices.begin, rows.begin);
    std::byte* right = b_.address(data[MatmulProblem::b_operand], workspace, matrices.begin, 0);
    std::byte* sums = output_.address(data[MatmulProblem::output_operand], workspace, matrices.begin, rows.begin);
    if (!a_.in_place) {
      convert(
          {matrices.size(), rows.size(), depth_, a_.view.at(data[MatmulProblem::a_operand], matrices.begin, rows.begin),
           a_.staged.at(left), 0, padded_depth_ - depth_},
          stream);
    }
    const auto& call = matrices.size() == piece_batch_ && rows.size() == piece_rows_ ? whole_ : last_;
    if (depth_ > 0) call->queue({left, right, nullptr, sums}, workspace + library_buffer_, stream);
    if (output_.in_place) return;
    convert({.matrices = matrices.size(),
             .rows = rows.size(),
             .columns = columns_,
             .from = output_.staged.at(depth_ > 0 ? sums : nullptr),
             .to = output_.view.at(data[MatmulProblem::output_operand], matrices.begin, rows.begin),
             .bias = per_column(problem_.bias, data[MatmulProblem::bias_operand], matrices.begin),
             .scale = per_column(problem_.scale, data[MatmulProblem::scale_operand], matrices.begin)},
            stream);
  }

  MatmulProblem problem_;
  Index batch_;
  Index rows_;
  Index depth_;
  Index columns_;
  Operand a_;
  Operand b_;
  Operand output_;
  Index padded_depth_ = 0;
  Index padded_columns_ = 0;
  Index piece_batch_ = 1;
  Index piece_rows_ = 1;
  std::unique_ptr<LibraryCall> whole_;
  std::unique_ptr<LibraryCall> last_;  // for a shorter last piece
  Index library_buffer_ = 0;
};

}  // namespace

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, bool tf32) {
  return std::make_unique<GpuMatmul>(problem, tf32);
}

}  // namespace tilewright::detail::gpu
