#include "core/parallel.h"
#include "core/tensor_checks.h"
#include "cpu/gather.h"
#include "cpu/scan/routines.h"

namespace tilewright::detail {
namespace {

constexpr Index tile_floats = 4096;

/// The columns are the innermost axis of the sums, and the rows are all the others.
struct Operand {
  [[nodiscard]] Block block(std::byte* data, Range some_rows, Range some_columns) const {
    return {data, rows, columns, some_rows, some_columns};
  }

  Converter widen;
  Axis rows{};
  Axis columns{};
};

Operand operand_of(const TensorDesc& desc, const Dims& order, const Kernels& kernels) {
  Operand operand{{kernels, desc.dtype, DType::f32}};
  for (const Index axis : order)
    (axis == order[0] ? operand.columns : operand.rows).nest_in(level_at(desc, static_cast<int>(axis)));
  return operand;
}

class AccumulateRoutine final : public Routine {
 public:
  AccumulateRoutine(const AccumulateConfig& problem, const Dims& order, const Kernels& kernels)
      : patch_(operand_of(problem.patch, order, kernels)),
        weights_(operand_of(problem.weights, order, kernels)),
        sums_(operand_of(problem.sums, order, kernels)),
        kernel_(kernels.add_weighted),
        // A tile that stays within one line is evenly strided, and can be used where it lies.
        line_(order.size() > 1 ? problem.sums.shape[static_cast<int>(order[1])] : 1),
        width_(even_piece(sums_.columns.extent(), tile_floats / 16)),
        height_(even_piece(line_, tile_floats / width_)) {}

  [[nodiscard]] std::string_view name() const override { return "elementwise"; }

  void run(const Operands& operands, Workspace /*workspace*/, const Threads& threads) const override {
    const Range all_columns{0, sums_.columns.extent()};
    const int workers = workers_for(static_cast<double>(sums_.rows.extent() * all_columns.end) / 4, threads);
    const Index down = ceil_div(line_, height_);
    for_each_task(threads, workers, sums_.rows.extent() / line_ * down, [&](Index task, int) {
      const Quotient at = divide(task, down);
      const Range rows = shifted(piece_of({0, line_}, height_, at.rest), at.whole * line_);
      for (Index piece = 0; piece * width_ < all_columns.end; ++piece)
        add_tile(operands, rows, piece_of(all_columns, width_, piece));
    });
  }

 private:
  void add_tile(const Operands& operands, Range rows, Range columns) const {
    alignas(cache_line) std::array<std::array<float, tile_floats>, 3> buffers;
    const bool per_row = weights_.columns.inner().stride == 0;
    const Block target = sums_.block(operands.data[2], rows, columns);
    const FloatRows patch = patch_.widen.floats(patch_.block(operands.data[0], rows, columns), &buffers[0], width_);
    const FloatRows weights = weights_.widen.floats(
        weights_.block(operands.data[1], rows, per_row ? Range{0, 1} : columns), &buffers[1], width_);
    const FloatRows sums = sums_.widen.floats(target, &buffers[2], width_);
    kernel_({sums.data, sums.pitch, patch.data, patch.pitch, weights.data, weights.pitch, per_row, rows.size(),
             columns.size()});
    if (sums.data == buffers[2].data()) sums_.widen.scatter(sums.data, width_, target);
  }

  Operand patch_;
  Operand weights_;
  Operand sums_;
  AddWeightedKernel kernel_;
  Index line_;
  Index width_;
  Index height_;
};

}  // namespace

std::unique_ptr<Routine> plan_accumulate(const AccumulateConfig& problem, const Kernels& kernels) {
  return std::make_unique<AccumulateRoutine>(problem, innermost_first(problem.sums), kernels);
}

}  // namespace tilewright::detail
