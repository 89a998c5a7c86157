// One input and one output channel per group. The vector lanes hold either channels or, if the volumes are channels
// first, the pixels of a line. Then each weight is repeated across the lanes, and one kernel serves both.
#include <cstring>

#include "core/check.h"
#include "cpu/conv/algorithms.h"
#include "cpu/conv/patch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

constexpr Index width = depthwise_width;
constexpr Index shared_channels = 4 * width;
constexpr Index most_patch_floats = 48 << 10;

/// For each task's channels, for each box of taps: a row of lanes per tap, in the order depth, width, height.
class DepthwiseWeights final : public Packing {
 public:
  DepthwiseWeights(const ConvProblem& problem, const Kernels& kernels, Index channels)
      : problem_(problem),
        widen_(kernels, problem.weight_type, DType::f32),
        taps_(tap_boxes(problem, most_depthwise_taps)),
        channels_(channels) {}

  [[nodiscard]] std::string key() const override {
    const PerAxis<ConvAxis>& axes = problem_.axes;
    return join("depthwise ", Dims{problem_.groups, channels_, axes[1].kernel, axes[2].kernel, axes[3].kernel}, " ",
                problem_.weight_type);
  }
  [[nodiscard]] Index size() const override {
    return checked_mul(ceil_div(problem_.groups, channels_) * taps_.count(), part_size());
  }
  [[nodiscard]] Index part_size() const { return volume_of(taps_.sides()) * width * word_size; }
  [[nodiscard]] const BoxGrid& taps() const { return taps_; }

  void pack(std::byte* weight, std::byte* to, const Threads& /*threads*/) const override {
    for (Index part = 0; part * part_size() < size(); ++part) pack_part(weight, part, to + part * part_size());
  }

  void pack_part(std::byte* weight, Index part, std::byte* to) const {
    const Quotient at = divide(part, taps_.count());
    const Range channels = piece_of({0, problem_.groups}, channels_, at.whole);
    const Layout& axes = problem_.weight.axes;
    const VolumeLayout kernel{.strides = {0, axes[2].inner().stride, axes[4].inner().stride, axes[3].inner().stride}};
    ConvBox box = taps_[at.rest];
    std::swap(box[height_axis], box[width_axis]);
    const Axis positions = kernel.positions(box);
    const Axis repeated(width / channels_, 0);
    std::memset(to, 0, static_cast<std::size_t>(part_size()));
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
      const FormatLayout::Origin origin = problem_.weight.origin(channel);
      const Index offset = problem_.first_weight + origin.offset + axes[0].offset(origin.outputs) +
                           axes[1].offset(origin.inputs) + kernel.offset(box);
      widen_.gather(
          {weight + offset * widen_.from_size, positions, repeated, {0, positions.extent()}, {0, repeated.extent()}},
          to + (channel - channels.begin) * word_size, width);
    }
  }

 private:
  const ConvProblem& problem_;
  Converter widen_;
  BoxGrid taps_;
  Index channels_;
};

bool puts_pixels_in_lanes(const ConvProblem& problem) {
  const ConvAxis& along = problem.axes[width_axis];
  return has_plain_planes(problem) && along.stride == 1 && along.output > width / 2 &&
         along.dilation <= std::min(along.output, width / 2);
}

class DepthwiseConv final : public ConvRoutine {
 public:
  DepthwiseConv(const ConvProblem& given, const Kernels& kernels)
      : ConvRoutine(given, kernels, DType::f32),
        channels_(puts_pixels_in_lanes(given) ? 1 : width),
        weights_(problem(), kernels, channels_),
        sides_(fitting_sides()),
        patch_(problem(), sides_, weights_.taps().sides()),
        sum_(weights_.taps().count()),
        kernel_(kernels.depthwise),
        lanes_(kernels.lanes) {
    ScratchMap map;
    patch_at_ = map.add((patch_.pixels() * channels_ + width) * word_size);
    taps_at_ = map.add(volume_of(weights_.taps().sides()) * Index{sizeof(Index)});
    weights_at_ = map.add(weights_.part_size());
    const Index floats = volume_of(sides_) / sides_[width_axis] * sums_pitch(sides_[width_axis]);
    sums_at_ = map.add((floats + width) * word_size);
    totals_at_ = map.add(sum_.totals_size(floats));
    bias_at_ = map.add(width * word_size);
    set_needs(map.size(), map.size());
  }

  [[nodiscard]] std::string_view name() const override { return "depthwise"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, channels_); }
  [[nodiscard]] const Packing* packing() const override { return &weights_; }

 private:
  [[nodiscard]] double work() const override {
    return static_cast<double>(problem().taps() + 8) / static_cast<double>(lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  /// A line's last column may run into the next line, unless that is still to be added to.
  [[nodiscard]] Index sums_pitch(Index pixels) const {
    return round_up(pixels * channels_, weights_.taps().count() > 1 ? width : 1);
  }

  /// With so few multiplies per pixel, the gather of the border counts. So the box is deep as well as high.
  [[nodiscard]] PerAxis<Index> fitting_sides() const {
    const PerAxis<Index> extents = output_extents(problem());
    PerAxis<Index> most{1, problem().axes[depth_axis].kernel == 1 ? 1 : (channels_ == 1 ? 8 : 4), 64,
                        channels_ == 1 ? 256 : 64};
    for (;;) {
      const PerAxis<Index> sides{1, even_piece(extents[1], most[1]), even_piece(extents[2], most[2], depthwise_lines),
                                 std::min(extents[3], even_piece(extents[3], most[3], width))};
      const Index floats = Patch(problem(), sides, weights_.taps().sides()).pixels() * channels_;
      if (floats <= most_patch_floats || volume_of(most) == depthwise_lines * width) return sides;
      if (most[height_axis] > depthwise_lines) {
        most[height_axis] /= 2;
      } else if (most[width_axis] > width && most[width_axis] > 8 * most[depth_axis]) {
        most[width_axis] /= 2;
      } else {
        most[depth_axis] /= 2;
      }
    }
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const BoxGrid boxes(region.box, sides_);
    const Range chunks{region.channels.begin / channels_, ceil_div(region.channels.end, channels_)};
    const bool planar = problem().input.channels.inner().stride != 1;
    const Index tasks = boxes.count() * chunks.size();
    const auto part_of = [&](Index task) {
      const Quotient at = divide(task, planar ? boxes.count() : chunks.size());
      const Index first = (chunks.begin + (planar ? at.whole : at.rest)) * channels_;
      return ConvRegion{boxes[planar ? at.rest : at.whole], overlap({first, first + channels_}, region.channels),
                        region.accumulate};
    };
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const ConvRegion part = part_of(task);
      PrefetchList coming;
      // Where channels are last, the tasks that share a box's cache lines prefetch them together.
      const auto leads = [&](ConvRegion& some) {
        if (planar) return true;
        some.channels = overlap({some.channels.begin, some.channels.begin + shared_channels}, region.channels);
        return some.channels.begin % shared_channels == 0;
      };
      if (ConvRegion own = part; leads(own)) output().prefetch(worker.operands, own, coming);
      if (ConvRegion next = part_of(std::min(task + 1, tasks - 1)); task + 1 < tasks && leads(next)) {
        input().prefetch(worker.operands, next.box, next.channels, coming);
      }
      const Index tiles = volume_of(part.box) * channels_ / (width * depthwise_lines);
      compute_box(worker, part, coming.spread_over(tiles * Lookahead::turn_steps));
    });
  }

  void multiply(const ConvWorker& worker, const ConvBox& box, const ConvBox& taps, DepthwiseArgs args) const {
    const PerAxis<Index> outputs = scaled(patch_.output_pitches(), channels_);
    const PerAxis<Index> pitches = scaled(patch_.tap_pitches(), channels_);
    const Index height = taps[height_axis].size();
    auto* starts = reinterpret_cast<Index*>(worker.scratch + taps_at_);
    args.span = pitches[height_axis] == outputs[height_axis] ? std::min(height, depthwise_span) : 1;
    while (height % args.span != 0) --args.span;
    list_offsets({1, taps[depth_axis].size(), taps[width_axis].size(), height / args.span},
                 {0, pitches[depth_axis], pitches[width_axis], args.span * pitches[height_axis]}, starts);
    args.tap_starts = starts;
    args.taps = volume_of(taps) / args.span;
    args.lines = box[height_axis].size();
    args.line_pitch = outputs[height_axis];
    args.columns = ceil_div(box[width_axis].size() * channels_, width);
    args.column_pitch = channels_ == 1 ? width : outputs[width_axis];
    args.sums_pitch = sums_pitch(box[width_axis].size());
    for (Index slice = 0; slice < box[depth_axis].size(); ++slice) {
      kernel_(args);
      args.pixels += outputs[depth_axis];
      args.sums += args.lines * args.sums_pitch;
    }
  }

  void compute_box(const ConvWorker& worker, const ConvRegion& region, Lookahead* lookahead) const {
    const Index index = region.channels.begin / channels_;
    const Sums sums{worker.scratch + sums_at_, width};
    const float* bias = output().bias(worker.operands, region.channels, worker.scratch + bias_at_);
    const Index pixels = region.box[width_axis].size();
    const Index lines = volume_of(region.box) / pixels;
    for (Index block = 0; block < weights_.taps().count(); ++block) {
      const ConvBox taps = weights_.taps()[block];
      const Index part = index * weights_.taps().count() + block;
      if (worker.packed == nullptr)
        weights_.pack_part(worker.operands.data[weight_operand], part, worker.scratch + weights_at_);
      const std::byte* weights =
          worker.packed != nullptr ? worker.packed + part * weights_.part_size() : worker.scratch + weights_at_;
      patch_.gather(input(), worker, region.box, taps,
                    {piece_of({0, problem().groups}, channels_, index), channels_, channels_ == 1},
                    worker.scratch + patch_at_);
      multiply(worker, region.box, taps,
               {.pixels = reinterpret_cast<const float*>(worker.scratch + patch_at_),
                .weights = reinterpret_cast<const float*>(weights),
                .bias = channels_ == 1 && block == 0 && bias != nullptr ? *bias : 0,
                .sums = sums.floats(),
                .accumulate = sum_.accumulates(block),
                .lookahead = lookahead});
      sum_.carry(block, sums, 1, lines * sums_pitch(pixels), worker.scratch + totals_at_);
    }
    for (Index line = 1; sums_pitch(pixels) > pixels * channels_ && line < lines; ++line) {
      std::memmove(sums.floats() + line * pixels, sums.floats() + line * sums_pitch(pixels),
                   static_cast<std::size_t>(pixels * word_size));
    }
    if (channels_ == 1) return output().write_planes(worker, region, sums);
    output().write(worker, region, sums.at(0, region.channels.begin % width), bias);
  }

  Index channels_;  // per task
  DepthwiseWeights weights_;
  PerAxis<Index> sides_;
  Patch patch_;
  LongSum sum_;
  DepthwiseKernel kernel_;
  Index lanes_;
  Index patch_at_, taps_at_, weights_at_, sums_at_, totals_at_, bias_at_;
};

/// For channels last. With so few multiplies, copying a patch would take as long as they do.
class DepthwiseInPlace final : public ConvRoutine {
 public:
  static bool suits(const ConvProblem& problem) {
    const ConvAxis& along = problem.axes[width_axis];
    // Pixels that lie a multiple of this apart share few sets of the cache, too few for the lines of several slices.
    const bool collides = problem.input.strides[width_axis] % 512 == 0 && problem.axes[depth_axis].kernel > 1;
    return !collides && problem.can_read_in_place() && along.kernel <= 7 && along.stride <= 2 && along.dilation == 1 &&
           problem.axes[depth_axis].kernel <= most_slices && problem.taps() <= most_depthwise_taps &&
           !puts_pixels_in_lanes(problem);
  }

  DepthwiseInPlace(const ConvProblem& given, const Kernels& kernels)
      : ConvRoutine(given, kernels, DType::f32),
        weights_(problem(), kernels, width),
        channels_(even_piece(given.groups, std::min(most_written_channels, level1_floats / given.taps()), width)),
        sides_(fitting_sides()),
        lines_(even_piece(sides_[height_axis], level1_floats / (sides_[width_axis] * channels_))),
        kernel_(kernels.depthwise_slice),
        lanes_(kernels.lanes) {
    ScratchMap map;
    weights_at_ = map.add(channels_ / width * weights_.part_size());
    sums_at_ = map.add(lines_ * sides_[width_axis] * channels_ * word_size);
    set_needs(map.size(), map.size());
  }

  [[nodiscard]] std::string_view name() const override { return "depthwise"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, channels_); }
  [[nodiscard]] const Packing* packing() const override { return &weights_; }

 private:
  static constexpr Index most_slices = 16;
  /// A task's weights take at most this, and so do the sums that it writes at once.
  static constexpr Index level1_floats = 4096;
  static constexpr Index level2_floats = 80 << 10;

  /// The slices that an output slice reads are still in the level 2 cache for the next.
  [[nodiscard]] PerAxis<Index> fitting_sides() const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    PerAxis<Index> sides{1, even_piece(axes[1].output, 16), even_piece(axes[2].output, 8),
                         even_piece(axes[3].output, 64, 8)};
    const auto floats = [&] {
      return axes[1].kernel * (sides[2] * std::min(axes[2].stride, axes[2].kernel) + axes[2].kernel - 1) *
             axes[3].reach({0, sides[3]}).size() * channels_;
    };
    while (floats() > level2_floats && sides[3] > 32) sides[3] = even_piece(axes[3].output, sides[3] - 8, 8);
    while (floats() > level2_floats && sides[2] > 4) sides[2] = even_piece(axes[2].output, sides[2] - 1);
    return sides;
  }

  [[nodiscard]] double work() const override {
    return static_cast<double>(problem().taps() + 4) / static_cast<double>(lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const BoxGrid boxes(region.box, sides_);
    const Range chunks{region.channels.begin / channels_, ceil_div(region.channels.end, channels_)};
    job.for_each(boxes.count() * chunks.size(), [&](Index task, const ConvWorker& worker) {
      const Quotient at = divide(task, chunks.size());
      const Range channels = piece_of({0, problem().groups}, channels_, chunks.begin + at.rest);
      compute_box(worker, {boxes[at.whole], overlap(channels, region.channels), region.accumulate}, channels);
    });
  }

  [[nodiscard]] const float* weights_of(const ConvWorker& worker, Range channels) const {
    const Index first = channels.begin / width;
    if (worker.packed != nullptr) return reinterpret_cast<const float*>(worker.packed + first * weights_.part_size());
    std::byte* own = worker.scratch + weights_at_;
    for (Index part = 0; part * width < channels.size(); ++part)
      weights_.pack_part(worker.operands.data[weight_operand], first + part, own + part * weights_.part_size());
    return reinterpret_cast<const float*>(own);
  }

  void compute_box(const ConvWorker& worker, const ConvRegion& region, Range channels) const {
    const ConvAxis& depth = problem().axes[depth_axis];
    const PerAxis<Index>& strides = problem().input.strides;
    const auto* item = reinterpret_cast<const float*>(worker.operands.data[input_operand]) +
                       region.box[batch_axis].begin * strides[batch_axis] + channels.begin;
    const float* weights = weights_of(worker, channels);
    const bool finishes = region.channels.size() == channels.size() && output().takes_kernels(region, channels_);
    ConvOutput::Factors factors;
    const Epilogue epilogue = output().epilogue(worker.operands, region.channels, factors);
    const Sums sums{worker.scratch + sums_at_, channels_};
    const BoxGrid parts(region.box, {1, 1, finishes ? sides_[height_axis] : lines_, sides_[width_axis]});
    std::array<const float*, most_slices> slices{};
    for (Index index = 0; index < parts.count(); ++index) {
      const ConvBox box = parts[index];
      const auto along = [&](SlidingAxis axis) -> DepthwiseSliceArgs::Along {
        const ConvAxis& a = problem().axes[axis];
        return {a.reach(box[axis]).begin, box[axis].size(), a.stride, a.kernel, a.dilation, a.input, strides[axis]};
      };
      for (Index tap = 0; tap < depth.kernel; ++tap) {
        const Index at = depth.reach(box[depth_axis]).begin + tap * depth.dilation;
        slices[static_cast<std::size_t>(tap)] = at >= 0 && at < depth.input ? item + at * strides[depth_axis] : nullptr;
      }
      const ConvRegion part{box, region.channels, region.accumulate};
      PrefetchList coming;
      if (index + 1 < parts.count()) {
        const ConvBox next = parts[index + 1];
        output().prefetch(worker.operands, {next, region.channels}, coming);
        input().prefetch(worker.operands, next, channels, coming, std::min(depth.stride, depth.kernel));
      }
      DepthwiseSliceArgs args{
          slices.data(),
          depth.kernel,
          along(height_axis),
          along(width_axis),
          channels.size(),
          weights,
          {{}, nullptr, sums.floats()},
          {},
          {box[width_axis].size() * sums.pitch, sums.pitch},
          coming.spread_over(volume_of(box) * channels.size() / (depthwise_pixels * lanes_) * Lookahead::turn_steps)};
      if (finishes) {
        const auto pitches = [](const VolumeLayout& layout) {
          return DepthwiseSliceArgs::Pitches{layout.strides[height_axis], layout.strides[width_axis]};
        };
        args.finishing = output().finishing(worker.operands, part, epilogue, channels.begin);
        args.to = pitches(problem().output);
        if (problem().residual) args.addend = pitches(*problem().residual);
      }
      kernel_(args);
      if (finishes) {
        output().count(worker, part);
      } else {
        output().write(worker, part, sums.at(0, region.channels.begin - channels.begin),
                       static_cast<const float*>(epilogue.bias));
      }
    }
  }

  DepthwiseWeights weights_;
  Index channels_;  // per task
  PerAxis<Index> sides_;
  Index lines_;  // written at once
  DepthwiseSliceKernel kernel_;
  Index lanes_;
  Index weights_at_, sums_at_;
};

}  // namespace

std::unique_ptr<ConvRoutine> plan_depthwise_conv(const ConvProblem& problem, const Kernels& kernels) {
  if (DepthwiseInPlace::suits(problem)) return std::make_unique<DepthwiseInPlace>(problem, kernels);
  return std::make_unique<DepthwiseConv>(problem, kernels);
}

}  // namespace tilewright::detail
