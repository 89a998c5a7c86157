// A piece of an output line takes two blends: the input lines under it become one, and the pixels of that become the
// outputs. The gather and the scatter are a convolution's, with all that they can fuse.
#include "cpu/resample.h"

#include <algorithm>

#include "cpu/conv/routine.h"

namespace tilewright::detail {
namespace {

constexpr Index most_channels = 64;
constexpr Index most_outputs = 64;  ///< of a line, in one task
constexpr Index most_pixels = 64;   ///< of an input line, at a time
constexpr Index most_lines = 4;     ///< at a time
/// An average of more terms is summed in laps of this many lines, which are added up in float64.
constexpr Index lap_terms = 256;

constexpr Index line_floats = most_pixels * most_channels;
constexpr Index piece_floats = most_outputs * most_channels;

struct Buffers {
  float lines[most_lines * line_floats];
  float blended[line_floats];
  float results[piece_floats];
  double totals[piece_floats];
  Taps across[most_outputs];
  RowList lists[most_outputs];
};

float weight_of(const Taps& taps, Index tap) { return tap == 0 ? 1 - taps.second_weight : taps.second_weight; }

/// How many of the taps lie before `position`.
Index count_before(const Taps& taps, Index position) {
  const Index distance = std::max<Index>(0, position - taps.first);
  return std::min(taps.count, taps.step == 1 ? distance : ceil_div(distance, taps.step));
}

class Resampler final : public ConvRoutine {
 public:
  Resampler(const ResampleProblem& given, const Kernels& kernels)
      : ConvRoutine(given.volumes, kernels, DType::f32),
        axes_(given.axes),
        blend_(given.blend),
        fill_(given.fill),
        kernel_(kernels.blend) {
    const PerAxis<ConvAxis>& axes = problem().axes;
    for (std::size_t axis = depth_axis; axis < sliding_axes; ++axis) {
      terms_ *=
          static_cast<double>(std::max(axes[axis].kernel, axes[axis].input / std::max<Index>(1, axes[axis].output)));
    }
    // Enough lines to be worth a task.
    const Index width = even_piece(axes[width_axis].output, most_outputs);
    sides_ = {1, 1, even_piece(axes[height_axis].output, static_cast<Index>(1024 / terms_) / width), width};
    // A pooling to a few voxels has only its channels to share out.
    channels_ = problem().positions() < 8 ? most_channels / 4 : most_channels;
    set_needs(round_up(sizeof(Buffers), cache_line), round_up(sizeof(Buffers), cache_line));
  }

  [[nodiscard]] std::string_view name() const override { return "lines"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, channels_); }

 private:
  /// One piece of one output line.
  struct Piece {
    const ConvWorker& worker;
    Buffers& buffers;
    Index item;
    Taps slices;
    Taps lines;
    Index outputs;
    Range channels;

    [[nodiscard]] std::span<const Taps> across() const { return {buffers.across, static_cast<std::size_t>(outputs)}; }
    [[nodiscard]] Index floats() const { return outputs * channels.size(); }
  };

  [[nodiscard]] double work() const override { return 0.5 + terms_ / 8; }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  [[nodiscard]] Taps taps(SlidingAxis axis, Index output) const {
    return axes_[axis].taps(problem().axes[axis], output);
  }

  [[nodiscard]] BlendArgs::Kind kind() const {
    using enum ResampleProblem::Blend;
    return blend_ == max ? BlendArgs::largest : (blend_ == average ? BlendArgs::sum : BlendArgs::weighted);
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const BoxGrid boxes(region.box, sides_);
    const Index chunks = ceil_div(region.channels.size(), channels_);
    job.for_each(boxes.count() * chunks, [&](Index task, const ConvWorker& worker) {
      const Quotient at = divide(task, chunks);
      const ConvBox box = boxes[at.whole];
      ConvRegion line{box, piece_of(region.channels, channels_, at.rest)};
      Buffers& buffers = *reinterpret_cast<Buffers*>(worker.scratch);
      const Range outputs = box[width_axis];
      for (Index index = 0; index < outputs.size(); ++index)
        buffers.across[index] = taps(width_axis, outputs.begin + index);
      const Taps slices = taps(depth_axis, box[depth_axis].begin);
      for (Index height = box[height_axis].begin; height < box[height_axis].end; ++height) {
        compute_piece(
            {worker, buffers, box[batch_axis].begin, slices, taps(height_axis, height), outputs.size(), line.channels});
        line.box[height_axis] = {height, height + 1};
        output().write(worker, line, {reinterpret_cast<std::byte*>(buffers.results), line.channels.size()}, nullptr);
      }
    });
  }

  void compute_piece(const Piece& piece) const {
    Buffers& buffers = piece.buffers;
    const Index lines = piece.slices.count * piece.lines.count;
    const bool averages = blend_ == ResampleProblem::Blend::average;
    const bool is_long = averages && terms_ > lap_terms;
    if (is_long) std::fill_n(buffers.totals, piece.floats(), 0.0);
    bool accumulate = false;
    for (Range pixels = next_pixels(piece, 0); pixels.size() > 0; pixels = next_pixels(piece, pixels.end)) {
      list_pixels(piece, pixels);
      for (Index first = 0; first < lines; first += lap_terms) {
        blend_lines(piece, {first, std::min(lines, first + lap_terms)}, pixels);
        kernel_({kind(), accumulate, buffers.blended, piece.channels.size(), buffers.lists, buffers.results,
                 piece.channels.size(), piece.outputs, piece.channels.size()});
        accumulate = !is_long;
        for (Index at = 0; is_long && at < piece.floats(); ++at) buffers.totals[at] += buffers.results[at];
      }
    }
    for (Index output = 0; output < piece.outputs; ++output) {
      const Taps& across = buffers.across[output];
      const Range values = piece_of({0, piece.floats()}, piece.channels.size(), output);
      if (lines == 0 || across.count == 0) {
        std::fill(buffers.results + values.begin, buffers.results + values.end, fill_);
      } else if (averages) {
        // In float64, so that the average of equal values is that value wherever their sum is exact.
        const double share = 1 / (static_cast<double>(piece.slices.divisor) * static_cast<double>(piece.lines.divisor) *
                                  static_cast<double>(across.divisor));
        for (Index at = values.begin; at < values.end; ++at)
          buffers.results[at] = static_cast<float>((is_long ? buffers.totals[at] : buffers.results[at]) * share);
      }
    }
  }

  /// The next stretch of the input line, from `start` on, that the piece reads. It is empty if there is none.
  static Range next_pixels(const Piece& piece, Index start) {
    Range rest{std::numeric_limits<Index>::max(), 0};
    for (const Taps& taps : piece.across()) {
      const Index done = count_before(taps, start);
      if (done == taps.count) continue;
      rest = {std::min(rest.begin, taps.first + done * taps.step),
              std::max(rest.end, taps.first + (taps.count - 1) * taps.step + 1)};
    }
    return rest.end == 0 ? Range{} : piece_of(rest, most_pixels, 0);
  }

  static void list_pixels(const Piece& piece, Range pixels) {
    RowList* list = piece.buffers.lists;
    for (const Taps& taps : piece.across()) {
      const Index done = count_before(taps, pixels.begin);
      *list++ = {taps.first + done * taps.step - pixels.begin,
                 count_before(taps, pixels.end) - done,
                 taps.step,
                 {weight_of(taps, done), weight_of(taps, done + 1)}};
    }
  }

  /// Blends some of the input lines under the piece, which are counted in row-major order.
  void blend_lines(const Piece& piece, Range lines, Range pixels) const {
    Buffers& buffers = piece.buffers;
    const PerAxis<Index>& strides = problem().input.strides;
    const Index floats = pixels.size() * piece.channels.size();
    for (Index first = lines.begin; first < lines.end; first += most_lines) {
      RowList list{0, std::min(most_lines, lines.end - first), 1, {}};
      for (Index index = 0; index < list.count; ++index) {
        const auto [slice, line] = divide(first + index, piece.lines.count);
        const Index offset =
            piece.item * strides[batch_axis] + (piece.slices.first + slice * piece.slices.step) * strides[depth_axis] +
            (piece.lines.first + line * piece.lines.step) * strides[height_axis] + pixels.begin * strides[width_axis];
        float* to = lines.size() == 1 ? buffers.blended : buffers.lines + index * floats;
        input().read(piece.worker, {offset, strides[width_axis], pixels.size(), piece.channels.size()}, piece.channels,
                     reinterpret_cast<std::byte*>(to));
        list.weights[index] = weight_of(piece.slices, slice) * weight_of(piece.lines, line);
      }
      if (lines.size() > 1)
        kernel_({kind(), first > lines.begin, buffers.lines, floats, &list, buffers.blended, 0, 1, floats});
    }
  }

  PerAxis<ResampleAxis> axes_;
  ResampleProblem::Blend blend_;
  float fill_;
  BlendKernel kernel_;
  double terms_ = 1;  // about how many inputs an output stands for
  PerAxis<Index> sides_{};
  Index channels_ = 0;  // per task
};

}  // namespace

std::unique_ptr<Routine> plan_resample(const ResampleProblem& problem, const Kernels& kernels) {
  return std::make_unique<Resampler>(problem, kernels);
}

}  // namespace tilewright::detail
