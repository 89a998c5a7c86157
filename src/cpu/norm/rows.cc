#include "cpu/norm/rows.h"

#include <algorithm>

#include "core/check.h"
#include "core/parallel.h"
#include "core/tensor_checks.h"
#include "cpu/scatter.h"

namespace tilewright::detail {
namespace {

using enum RowsProblem::Operand;

constexpr Index band_floats = 8192;

class RowsRoutine final : public Routine {
 public:
  RowsRoutine(const RowsProblem& problem, const Kernels& kernels)
      : problem_(problem),
        input_columns_(axis_of(problem.input, problem.axis)),
        output_columns_(axis_of(problem.output, problem.axis)),
        widen_(kernels, problem.input.dtype, DType::f32),
        scatter_(kernels, DType::f32, problem.output.dtype),
        normalize_(kernels.normalize(DType::f32)),
        softmax_(kernels.softmax),
        pitch_(round_up(std::max<Index>(input_columns_.extent(), 1), kernels.lanes)),
        // Where rows lie side by side, 16 of them fill a cache line.
        height_(pitch_ > band_floats ? 1 : std::max<Index>(16, round_down(band_floats / pitch_, 16))) {
    for (const Index axis : innermost_first(problem.output)) {
      if (axis == problem.axis) continue;
      input_rows_.nest_in(level_at(problem.input, static_cast<int>(axis)));
      output_rows_.nest_in(level_at(problem.output, static_cast<int>(axis)));
    }
    if (problem.gamma) gamma_ = {kernels, *problem.gamma};
    if (problem.beta) beta_ = {kernels, *problem.beta};
  }

  [[nodiscard]] std::string_view name() const override { return "rows"; }
  [[nodiscard]] std::string tiles() const override { return join(height_, " rows"); }
  [[nodiscard]] ScratchNeeds needs() const override {
    const Index band = round_up(height_ * pitch_ * word_size, cache_line);
    return {.least_per_worker = band, .most_per_worker = band, .common = round_up(2 * pitch_ * word_size, cache_line)};
  }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Range columns{0, input_columns_.extent()};
    const Range all_rows{0, input_rows_.extent()};
    const Scratch scratch(workspace, needs(), workers_for(static_cast<double>(all_rows.end * pitch_), threads), false);
    const auto read = [&](const ColumnReader& reader, RowsProblem::Operand operand, float* buffer, float neutral) {
      const float* values = reader.read_floats(operands.data[operand], columns, buffer);
      if (values == nullptr) std::fill_n(buffer, columns.end, neutral);
      return values != nullptr ? values : buffer;
    };
    const float* gamma = read(gamma_, gamma_operand, reinterpret_cast<float*>(scratch.common), 1);
    const float* beta = read(beta_, beta_operand, reinterpret_cast<float*>(scratch.common) + pitch_, 0);
    for_each_task(threads, scratch.workers, ceil_div(all_rows.end, height_), [&](Index task, int worker) {
      const Range rows = piece_of(all_rows, height_, task);
      const Sums band{scratch.of(worker), pitch_};
      const Block input{operands.data[input_operand], input_rows_, input_columns_, rows, columns};
      if (problem_.function == RowsProblem::Function::softmax) {
        widen_.gather(input, band.data, pitch_);
        softmax_({.scores = band.floats(), .pitch = pitch_, .rows = rows.size(), .columns = columns.end});
      } else {
        const FloatRows from = widen_.floats(input, band.data, pitch_);
        normalize_({.from = from.data,
                    .from_pitch = from.pitch,
                    .gamma = gamma,
                    .beta = beta,
                    .eps = static_cast<float>(problem_.eps),
                    .to = band.data,
                    .to_pitch = pitch_,
                    .rows = rows.size(),
                    .columns = columns.end,
                    .centres = problem_.function == RowsProblem::Function::layer_norm,
                    .eps_is_least = problem_.eps_is_least});
      }
      scatter_(band, {.activation = problem_.activation},
               {operands.data[output_operand], output_rows_, output_columns_, rows, columns});
    });
  }

 private:
  RowsProblem problem_;
  Axis input_rows_;
  Axis output_rows_;
  Axis input_columns_;
  Axis output_columns_;
  Converter widen_;
  Scatter scatter_;
  ColumnReader gamma_;
  ColumnReader beta_;
  NormalizeKernel normalize_;
  SoftmaxKernel softmax_;
  Index pitch_;
  Index height_;
};

}  // namespace

std::unique_ptr<Routine> plan_rows(const RowsProblem& problem, const Kernels& kernels) {
  return std::make_unique<RowsRoutine>(problem, kernels);
}

}  // namespace tilewright::detail
