#include "cpu/matmul.h"

#include <cstring>

#include "core/parallel.h"
#include "cpu/dispatch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;

constexpr Index strip = 48;  // a multiple of most register tiles' heights, and of the transposes'
constexpr Index most_rows = 22 * strip;
constexpr Index most_shared_bytes = 4 << 20;

/// Packs the right side into panels, and gathers the left a strip at a time.
class BlockedMatmul final : public Routine {
 public:
  BlockedMatmul(const MatmulProblem& problem, const Kernels& kernels)
      : problem_(problem),
        panels_(kernels, multiplier_for(kernels, problem.a.dtype, problem.b.dtype),
                {problem.b.dtype, problem.b.batch, problem.b.rows, problem.b.columns}),
        left_(kernels, problem.a.dtype, panels_.multiplier().left_type),
        scatter_(kernels, sums_type(), problem.output.dtype),
        whole_{problem.a.rows.extent(), problem.b.columns.extent()},
        most_{most_rows, panels_.cached_columns()},
        left_pitch_(spread_pitch(panels_.block_steps())),
        left_in_place_(can_read_left_in_place()),
        sums_in_output_(problem.output.dtype == sums_type() && problem.output.rows.is_plain() &&
                        problem.output.columns.is_plain() && problem.output.columns.inner().stride == 1),
        work_(static_cast<double>(whole_.rows + 4) * static_cast<double>(panels_.blocks() * panels_.block_steps() + 4) *
              static_cast<double>(ceil_div(whole_.columns, kernels.lanes))) {
    if (problem.bias) bias_ = {kernels, problem.bias->dtype, problem.bias->stride};
    if (problem.scale) scale_ = {kernels, problem.scale->dtype, problem.scale->stride};
    const bool shares = problem.b.batch.extent() == 1 && panels_.size() <= most_shared_bytes;
    needs_ = {buffers({strip, panels_.width()}).size, buffers(most_).size,
              shares ? round_up(panels_.size(), cache_line) : 0};
  }

  [[nodiscard]] std::string_view name() const override { return "blocked"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &panels_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Index batch = problem_.a.batch.extent();
    const int wanted = workers_for(work_ * static_cast<double>(batch), threads);
    const bool repacks = operands.packed == nullptr && batch * whole_.rows > wanted * most_rows;
    const Scratch scratch(workspace, needs_, wanted, repacks);
    const std::byte* packed = packed_for_run(panels_, operands, operands.data[b_operand], scratch, threads);
    const TaskShape shape =
        share_out(fitting(scratch.share), whole_, {strip / 2, panels_.width()}, batch, scratch.workers);
    const Buffers map = buffers(shape);
    const Index down = ceil_div(whole_.rows, shape.rows);
    const Index across = ceil_div(whole_.columns, shape.columns);
    // Small products go several to a task.
    const Index together =
        down * across == 1 ? 1 + static_cast<Index>(least_work_per_thread / 2 / (work_ + 100)) : Index{1};
    for_each_task(threads, scratch.workers, ceil_div(batch, together) * down * across, [&](Index task, int worker) {
      const Quotient column = divide(task, across);
      const Quotient row = divide(column.whole, down);
      const Range products = piece_of({0, batch}, together, row.whole);
      for (Index product = products.begin; product < products.end; ++product) {
        compute(operands, packed, product, piece_of({0, whole_.rows}, shape.rows, row.rest),
                piece_of({0, whole_.columns}, shape.columns, column.rest), scratch.of(worker), map);
      }
    });
  }

 private:
  struct Buffers {
    Index left, panels, sums, sums_pitch, bias, scale, size;
  };

  [[nodiscard]] DType sums_type() const { return problem_.a.dtype == DType::i8 ? DType::i32 : DType::f32; }

  [[nodiscard]] bool can_read_left_in_place() const {
    const MatmulProblem::Matrices& a = problem_.a;
    const Index group = panels_.multiplier().group;
    const Index pitch = a.rows.inner().stride;
    // Rows that fall in one cache set are worth copying if they are read often.
    const bool collides = pitch * left_.from_size % 2048 == 0 && whole_.columns > 4 * panels_.width();
    return a.dtype == panels_.multiplier().left_type && a.rows.is_plain() && a.columns.inner().stride == 1 &&
           a.columns.extent() > 0 && a.columns.extent() % group == 0 && (whole_.rows == 1 || pitch % group == 0) &&
           !collides;
  }

  [[nodiscard]] Buffers buffers(TaskShape shape) const {
    ScratchMap map;
    const Index pitch = spread_pitch(shape.columns);
    const Index sums_rows = sums_in_output_ ? 0 : (panels_.blocks() > 1 ? shape.rows : strip);
    return {.left = map.add(strip * left_pitch_ * word_size),
            .panels = map.add(panels_.block_size(shape.columns)),
            .sums = map.add(sums_rows * pitch * word_size),
            .sums_pitch = pitch,
            .bias = map.add(shape.columns * word_size),
            .scale = map.add(shape.columns * word_size),
            .size = map.size()};
  }

  [[nodiscard]] TaskShape fitting(Index bytes) const {
    TaskShape shape = most_;
    while (bytes < needs_.most_per_worker && buffers(shape).size > bytes) {
      if (shape.columns > panels_.width()) {
        shape.columns -= panels_.width();
      } else {
        shape.rows -= strip;
      }
    }
    return shape;
  }

  static const std::byte* vector_of(const std::optional<MatmulProblem::Vectors>& vectors, const std::byte* data,
                                    Index product) {
    return vectors ? data + vectors->batch.offset(product) * size_of(vectors->dtype) : nullptr;
  }

  LeftRows gather(const Block& rows, Index steps, std::byte* buffer) const {
    const Index group = panels_.multiplier().group;
    if (left_in_place_) {
      const Run down = rows.row_axis.run_at(rows.rows.begin);
      return {.data = rows.data + (down.offset + rows.columns.begin) * left_.from_size,
              .pitch = down.stride * left_.from_size / word_size,
              .steps = steps};
    }
    if (steps * group != rows.columns.size()) {
      for (Index row = 0; row < rows.rows.size(); ++row) {
        std::memset(buffer + (row * left_pitch_ + steps - 1) * word_size, 0, word_size);
      }
    }
    left_.gather(rows, buffer, left_pitch_ * group);
    return {.data = buffer, .pitch = left_pitch_, .steps = steps};
  }

  void compute(const Operands& operands, const std::byte* packed, Index product, Range rows, Range columns,
               std::byte* scratch, const Buffers& map) const {
    const MatmulProblem::Matrices& a = problem_.a;
    const MatmulProblem::Matrices& y = problem_.output;
    std::byte* left = operands.data[a_operand] + a.batch.offset(product) * left_.from_size;
    const Block output{operands.data[output_operand] + y.batch.offset(product) * size_of(y.dtype), y.rows, y.columns,
                       rows, shifted(columns, problem_.output_column.offset(product))};
    const Epilogue epilogue{
        bias_.read(vector_of(problem_.bias, operands.data[bias_operand], product), columns, scratch + map.bias),
        scale_.read_floats(vector_of(problem_.scale, operands.data[scale_operand], product), columns,
                           scratch + map.scale)};
    const Sums sums = sums_in_output_ ? Sums{output.data, y.rows.inner().stride}.at(rows.begin, output.columns.begin)
                                      : Sums{scratch + map.sums, map.sums_pitch};
    run_product(
        {.panels = panels_,
         .source = {packed, operands.data[b_operand], scratch + map.panels},
         .matrix = problem_.b_matrix.offset(product),
         .columns = columns,
         .rows = rows.size(),
         .strip = strip,
         .sums = sums,
         .sums_hold_all_rows = sums_in_output_ || panels_.blocks() > 1},
        [&](Range some, Index block) {
          return gather({left, a.rows, a.columns, shifted(some, rows.begin), panels_.depth_of(block)},
                        panels_.steps(block), scratch + map.left);
        },
        [&](Range some, Sums done) {
          scatter_(done, epilogue, output.part(some, {0, columns.size()}));
        });
  }

  MatmulProblem problem_;
  MatrixPanels panels_;
  Converter left_;
  Scatter scatter_;
  ColumnReader bias_;
  ColumnReader scale_;
  TaskShape whole_;
  TaskShape most_;
  Index left_pitch_;
  bool left_in_place_;
  bool sums_in_output_;
  double work_;  // vector operations in one product
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  return std::make_unique<BlockedMatmul>(problem, kernels);
}

}  // namespace tilewright::detail
