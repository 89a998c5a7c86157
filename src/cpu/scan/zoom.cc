// A strip of an output slice takes three blends of rows: along the depth, along the height, and, transposed, along the
// width.
#include <cstring>
#include <numeric>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/gather.h"
#include "cpu/scan/routines.h"

namespace tilewright::detail {
namespace {

constexpr Index strip_rows = 64;

/// Orders the spatial axes as `model` has them in memory.
ZoomProblem in_order_of(TensorDesc ZoomProblem::*model, ZoomProblem problem) {
  const TensorDesc desc = problem.*model;
  std::array<int, 3> order{1, 2, 3};
  std::ranges::sort(order, std::greater(), [&](int axis) {
    return std::pair(desc.shape[axis] > 1 ? std::abs(desc.strides[axis]) : std::numeric_limits<Index>::max(), -axis);
  });
  const Dims axes{0, order[0], order[1], order[2]};
  const auto take = [&](int position) { return std::move(problem.axes[order[position] - 1]); };
  return {problem.input.permuted(axes), problem.output.permuted(axes), {take(0), take(1), take(2)}};
}

std::vector<RowList> lists_of(const ZoomAxis& axis) {
  std::vector<RowList> lists;
  lists.reserve(axis.taps.size());
  for (const Range taps : axis.taps) lists.push_back({taps.begin, taps.size(), 1, {}});
  return lists;
}

class ZoomRoutine final : public Routine {
 public:
  ZoomRoutine(ZoomProblem problem, const Kernels& kernels)
      : problem_(in_order_of(&ZoomProblem::input, std::move(problem))),
        lists_{lists_of(problem_.axes[0]), lists_of(problem_.axes[1]), lists_of(problem_.axes[2])},
        widen_(kernels, problem_.input.dtype, DType::f32),
        narrow_(kernels, DType::f32, problem_.output.dtype),
        transpose_(kernels.copy(DType::f32, DType::f32)),
        blend_(kernels.blend),
        width_(problem_.input.shape[3]),
        pitch_(round_up(width_, 16) + 16) {
    const Range all_rows{0, std::ssize(problem_.axes[1].taps)};
    Index reach = 0;
    for (Index strip = 0; strip * strip_rows < all_rows.end; ++strip)
      reach = std::max(reach, problem_.axes[1].reach(piece_of(all_rows, strip_rows, strip)).size());
    gathered_ = map_.add(problem_.axes[0].width * pitch_ * word_size);
    // Each of these two holds every other stage.
    first_ = map_.add(std::max(reach, strip_rows) * pitch_ * word_size);
    second_ = map_.add(strip_rows * std::max(pitch_, problem_.output.shape[3]) * word_size);
  }

  [[nodiscard]] std::string_view name() const override { return "separable"; }
  [[nodiscard]] std::string tiles() const override { return join(strip_rows, " rows"); }
  [[nodiscard]] ScratchNeeds needs() const override { return {map_.size(), map_.size()}; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const Dims& shape = problem_.output.shape;
    const Scratch scratch(workspace, needs(),
                          workers_for(static_cast<double>(problem_.output.element_count()), threads), false);
    const Index strips = ceil_div(shape[2], strip_rows);
    // Tasks follow the depth, so that the slices which neighbours share are still in a cache.
    for_each_task(threads, scratch.workers, shape[0] * strips * shape[1], [&](Index task, int worker) {
      const Quotient slice = divide(task, shape[1]);
      const Quotient strip = divide(slice.whole, strips);
      zoom_strip(operands, strip.whole, slice.rest, piece_of({0, shape[2]}, strip_rows, strip.rest),
                 scratch.of(worker));
    });
  }

 private:
  /// The rows of `from` start at input `origin` of that axis.
  void blend(int axis, Range outputs, FloatRows from, Index origin, float* to, Index to_pitch, Index columns) const {
    const ZoomAxis& along = problem_.axes[axis];
    blend_({BlendArgs::tabled, false, from.data, from.pitch, &lists_[axis][outputs.begin], to, to_pitch, outputs.size(),
            columns, along.weights_of(outputs.begin), along.width, origin});
  }

  void zoom_strip(const Operands& operands, Index channel, Index slice, Range rows, std::byte* scratch) const {
    const TensorDesc& input = problem_.input;
    const TensorDesc& output = problem_.output;
    auto* first = reinterpret_cast<float*>(scratch + first_);
    auto* second = reinterpret_cast<float*>(scratch + second_);
    const Range slices = problem_.axes[0].taps[slice];
    const Range lines = problem_.axes[1].reach(rows);
    const Axis depth = axis_of(input, 1);
    const Axis width = axis_of(input, 3);
    for (Index line = lines.begin; line < lines.end; ++line) {
      std::byte* start = operands.data[0] + (channel * input.strides[0] + line * input.strides[2]) * widen_.from_size;
      const FloatRows stack = widen_.floats({start, depth, width, slices, {0, width_}}, scratch + gathered_, pitch_);
      blend(0, {slice, slice + 1}, stack, slices.begin, first + (line - lines.begin) * pitch_, 0, width_);
    }
    blend(1, rows, {first, pitch_}, lines.begin, second, pitch_, width_);
    transpose_({second, 1, pitch_, first, strip_rows, 1, width_, rows.size()});
    const Range columns{0, output.shape[3]};
    blend(2, columns, {first, strip_rows}, 0, second, strip_rows, rows.size());
    std::byte* start = operands.data[1] + (channel * output.strides[0] + slice * output.strides[1]) * narrow_.to_size;
    narrow_.scatter(second, strip_rows, {start, axis_of(output, 3), axis_of(output, 2), columns, rows});
  }

  ZoomProblem problem_;
  std::array<std::vector<RowList>, 3> lists_;
  Converter widen_;
  Converter narrow_;
  CopyKernel transpose_;
  BlendKernel blend_;
  Index width_;
  Index pitch_;
  ScratchMap map_;
  Index gathered_ = 0;
  Index first_ = 0;
  Index second_ = 0;
};

class PickRoutine final : public Routine {
 public:
  explicit PickRoutine(ZoomProblem problem) : problem_(in_order_of(&ZoomProblem::output, std::move(problem))) {}

  [[nodiscard]] std::string_view name() const override { return "pick"; }

  void run(const Operands& operands, Workspace /*workspace*/, const Threads& threads) const override {
    const int size = size_of(problem_.input.dtype);
    if (size == 1) pick<1>(operands, threads);
    if (size == 2) pick<2>(operands, threads);
    if (size == 4) pick<4>(operands, threads);
  }

 private:
  template <Index size>
  void pick(const Operands& operands, const Threads& threads) const {
    const Dims& shape = problem_.output.shape;
    const Dims& from_strides = problem_.input.strides;
    const Dims& to_strides = problem_.output.strides;
    const int workers = workers_for(static_cast<double>(problem_.output.element_count()), threads);
    for_each_task(threads, workers, shape[0] * shape[1], [&](Index task, int) {
      const auto [channel, slice] = divide(task, shape[1]);
      const Index from_step = from_strides[3] * size;
      const Index to_step = to_strides[3] * size;
      for (Index row = 0; row < shape[2]; ++row) {
        const std::byte* from =
            operands.data[0] + (channel * from_strides[0] + problem_.axes[0].taps[slice].begin * from_strides[1] +
                                problem_.axes[1].taps[row].begin * from_strides[2]) *
                                   size;
        std::byte* to =
            operands.data[1] + (channel * to_strides[0] + slice * to_strides[1] + row * to_strides[2]) * size;
        Index offset = 0;
        for (const Range taps : problem_.axes[2].taps) {
          std::memcpy(to + offset, from + taps.begin * from_step, size);
          offset += to_step;
        }
      }
    });
  }

  ZoomProblem problem_;
};

}  // namespace

std::unique_ptr<Routine> plan_zoom(ZoomProblem problem, const Kernels& kernels) {
  return std::make_unique<ZoomRoutine>(std::move(problem), kernels);
}

std::unique_ptr<Routine> plan_pick(ZoomProblem problem) { return std::make_unique<PickRoutine>(std::move(problem)); }

}  // namespace tilewright::detail
