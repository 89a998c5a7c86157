#include "cpu/pointwise.h"

#include "core/parallel.h"
#include "core/tensor_checks.h"
#include "cpu/scatter.h"

namespace tilewright::detail {
namespace {

constexpr Index tile_floats = 4096;

/// A tensor as a matrix.
struct Matrix {
  [[nodiscard]] Block block(std::byte* data, Range some_rows, Range some_columns) const {
    return {data, rows, columns, some_rows, some_columns};
  }

  Axis rows;
  Axis columns;
};

class PointwiseRoutine final : public Routine {
 public:
  PointwiseRoutine(const PointwiseConfig& problem, const Kernels& kernels)
      : op_(problem.op),
        activation_(problem.activation),
        widen_a_(kernels, problem.a.dtype, DType::f32),
        widen_b_(kernels, problem.b.value_or(problem.a).dtype, DType::f32),
        scatter_(kernels, DType::f32, problem.output.dtype),
        combine_(kernels.combine) {
    const std::array descs{problem.a, problem.b.value_or(problem.a), problem.output};
    // The columns are the output's innermost axes, as far as they are one run in every tensor.
    bool joins = true;
    for (const Index axis : innermost_first(problem.output)) {
      const auto continues = [&](std::size_t tensor) {
        Axis longer = matrices_[tensor].columns;
        longer.nest_in(level_at(descs[tensor], static_cast<int>(axis)));
        return longer.is_plain();
      };
      joins = joins && continues(0) && continues(1) && continues(2);
      for (std::size_t tensor = 0; tensor < descs.size(); ++tensor) {
        (joins ? matrices_[tensor].columns : matrices_[tensor].rows)
            .nest_in(level_at(descs[tensor], static_cast<int>(axis)));
      }
    }
    const bool transposes = std::ranges::any_of(
        matrices_, [](const Matrix& matrix) { return std::abs(matrix.columns.inner().stride) > 1; });
    columns_ = even_piece(matrices_[2].columns.extent(), transposes ? 64 : tile_floats, 16);
    const Level across = matrices_[2].columns.inner();
    keeps_rows_ = across.stride == 1 && across.extent > 1 && across.extent % columns_ != 1;
    copies_directly_ = !problem.b && activation_.kind == Activation::Kind::none && across.stride == 1 &&
                       problem.output.dtype == DType::f32 && matrices_[2].rows.is_plain();
  }

  [[nodiscard]] std::string_view name() const override { return "elementwise"; }

  void run(const Operands& operands, Workspace /*workspace*/, const Threads& threads) const override {
    const Range all_rows{0, matrices_[2].rows.extent()};
    const Range all_columns{0, matrices_[2].columns.extent()};
    const Index across = ceil_div(all_columns.end, columns_);
    const Index height = tile_floats / columns_;
    const int workers = workers_for(static_cast<double>(all_rows.end * all_columns.end) / 2, threads);
    for_each_task(threads, workers, ceil_div(all_rows.end, height) * across, [&](Index task, int) {
      const Quotient at = divide(task, across);
      const Range rows = piece_of(all_rows, height, at.whole);
      const Range columns = piece_of(all_columns, columns_, at.rest);
      const Index pitch = columns.size();
      const Block output = matrices_[2].block(operands.data[2], rows, columns);
      if (copies_directly_) {
        const Index down = matrices_[2].rows.inner().stride;
        float* corner = reinterpret_cast<float*>(output.data) + rows.begin * down + columns.begin;
        return widen_a_.gather(matrices_[0].block(operands.data[0], rows, columns), corner, down);
      }
      alignas(cache_line) std::array<float, tile_floats> a;
      if (operands.data[1] == nullptr && keeps_rows_) {
        const FloatRows from = widen_a_.floats(matrices_[0].block(operands.data[0], rows, columns), a.data(), pitch);
        return scatter_({reinterpret_cast<std::byte*>(from.data), from.pitch}, {.activation = activation_}, output);
      }
      widen_a_.gather(matrices_[0].block(operands.data[0], rows, columns), a.data(), pitch);
      if (operands.data[1] != nullptr) {
        alignas(cache_line) std::array<float, tile_floats> b;
        widen_b_.gather(matrices_[1].block(operands.data[1], rows, columns), b.data(), pitch);
        combine_({op_, a.data(), b.data(), rows.size() * pitch});
      }
      scatter_({reinterpret_cast<std::byte*>(a.data()), pitch}, {.activation = activation_}, output);
    });
  }

 private:
  BinaryOp op_;
  Activation activation_;
  Converter widen_a_;
  Converter widen_b_;
  Scatter scatter_;
  CombineKernel combine_;
  std::array<Matrix, 3> matrices_{};
  Index columns_ = 0;        // per tile
  bool keeps_rows_ = false;  // the scatter does not overwrite its sums, so they may be the operand itself
  bool copies_directly_ = false;
};

}  // namespace

std::unique_ptr<Routine> plan_pointwise(const PointwiseConfig& problem, const Kernels& kernels) {
  return std::make_unique<PointwiseRoutine>(problem, kernels);
}

}  // namespace tilewright::detail
