// For channels-first volumes with few multiplies per pixel, where transposing them would cost as much as the product.
// Positions lie in the vector lanes. The patch holds each line once per tap of the width, already shifted, so that a
// box's positions follow each other with no gap for every tap.
#include <cstdint>

#include <cstring>

#include "core/check.h"
#include "cpu/conv/methods.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

constexpr Index most_steps = 1024;
constexpr Index most_patch_floats = 60 << 10;
/// A larger output would leave the caches before anything reads it, so it is written past them.
constexpr Index most_cached_bytes = 16 << 20;
constexpr Index most_rows = 96;

/// For each group, a row of output channels per input channel and tap.
class PlanarWeights final : public Packing {
 public:
  PlanarWeights(const ConvProblem& problem, const Kernels& kernels)
      : problem_(problem), taps_(problem.weight_taps()), widen_(kernels, problem.weight_type, DType::f32) {}

  [[nodiscard]] Index steps() const { return problem_.group_inputs * problem_.taps(); }
  [[nodiscard]] std::string key() const override {
    return join("planar ", Dims{problem_.groups, problem_.group_outputs, problem_.group_inputs, problem_.taps()}, " ",
                problem_.weight_type);
  }
  [[nodiscard]] Index size() const override { return problem_.outputs() * steps() * word_size; }

  void pack(std::byte* weight, std::byte* to, const Threads& /*threads*/) const override {
    const Index outputs = problem_.group_outputs;
    for (Index group = 0; group < problem_.groups; ++group) {
      pack_rows(weight, group, {0, outputs}, to + group * outputs * steps() * word_size);
    }
  }

  void pack_rows(std::byte* weight, Index group, Range outputs, std::byte* to) const {
    const Layout& axes = problem_.weight.axes;
    const FormatLayout::Origin origin = problem_.weight.origin(group);
    for (Index input = 0; input < problem_.group_inputs; ++input) {
      const Index offset = problem_.first_weight + origin.offset + axes[1].offset(origin.inputs + input);
      widen_.gather(
          {weight + offset * widen_.from_size, taps_, axes[0], {0, taps_.extent()}, shifted(outputs, origin.outputs)},
          to + input * taps_.extent() * outputs.size() * word_size, outputs.size());
    }
  }

 private:
  const ConvProblem& problem_;
  Axis taps_;
  Converter widen_;
};

/// The patch is [channel][width tap][slice][line][pixel].
struct PlanarPatch {
  PlanarPatch(const ConvProblem& problem, const PerAxis<Index>& sides)
      : line(sides[width_axis]),
        slice(round_up(problem.axes[height_axis].reach({0, sides[height_axis]}).size() * line, 16)),
        section((problem.axes[depth_axis].reach({0, sides[depth_axis]}).size() * slice) | 16),
        size(problem.group_inputs * problem.axes[width_axis].kernel * section) {}

  Index line;
  Index slice;
  Index section;
  Index size;
};

PerAxis<Index> planar_sides(const ConvProblem& problem) {
  const PerAxis<Index> extents = output_extents(problem);
  const Index width = extents[width_axis];
  PerAxis<Index> sides{1, 1, 1, width <= 256 ? width : even_piece(width, 256, 64)};
  const auto grow = [&](SlidingAxis axis, Index most) {
    for (PerAxis<Index> larger = sides; sides[axis] < std::min(most, extents[axis]); sides = larger) {
      larger[axis] = std::min(extents[axis], 2 * sides[axis]);
      if (volume_of(sides) >= 128 && PlanarPatch(problem, larger).size > most_patch_floats) return;
    }
  };
  grow(height_axis, 512 / sides[width_axis]);
  // With one output per group, the gather of the border counts.
  if (problem.group_outputs < 8) grow(depth_axis, 8);
  return sides;
}

class PlanarConv final : public ConvRoutine {
 public:
  PlanarConv(const ConvProblem& given, const Kernels& kernels)
      : ConvRoutine(given, kernels, DType::f32),
        weights_(problem(), kernels),
        sides_(planar_sides(given)),
        rows_(even_piece(given.group_outputs, most_rows)),
        kernel_(kernels.planar),
        lanes_(kernels.lanes),
        writes_directly_(given.output.dtype == DType::f32 && given.output.channels.is_plain() && !given.residual &&
                         given.activation.kind == Activation::Kind::none),
        streams_(writes_directly_ &&
                 given.axes[batch_axis].output * given.outputs() * given.positions() * word_size > most_cached_bytes),
        sums_pitch_(spread_pitch(sides_[height_axis] * sides_[width_axis])) {
    ScratchMap map;
    patch_at_ = map.add((PlanarPatch(given, sides_).size + planar_overrun) * word_size);
    starts_at_ = map.add(weights_.steps() * Index{sizeof(Index)});
    weights_at_ = map.add(weights_.steps() * rows_ * word_size);
    sums_at_ = map.add(rows_ * sums_pitch_ * word_size);
    bias_at_ = map.add(rows_ * word_size);
    set_needs(map.size(), map.size());
  }

  [[nodiscard]] std::string_view name() const override { return "planar"; }
  [[nodiscard]] const Packing* packing() const override { return &weights_; }

 private:
  [[nodiscard]] double work() const override {
    return static_cast<double>(weights_.steps() + 4) / static_cast<double>(lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const Index outputs = problem().group_outputs;
    const Index inputs = problem().group_inputs;
    const Range groups{region.channels.begin / outputs, ceil_div(region.channels.end, outputs)};
    const BoxGrid boxes(region.box, sides_);
    const Index tasks = groups.size() * boxes.count();
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const Quotient at = divide(task, boxes.count());
      const Index group = groups.begin + at.whole;
      const ConvRegion part{boxes[at.rest], overlap(shifted({0, outputs}, group * outputs), region.channels),
                            region.accumulate};
      PrefetchList coming;
      if (task + 1 < tasks) {
        const Quotient next = divide(task + 1, boxes.count());
        input().prefetch(worker.operands, boxes[next.rest], shifted({0, inputs}, (groups.begin + next.whole) * inputs),
                         coming);
      }
      if (!streams_) output().prefetch(worker.operands, part, coming);
      const Index products = volume_of(part.box) * weights_.steps() * part.channels.size();
      compute_box(worker, group, part, coming.spread_over(products / (lanes_ * std::min(outputs * 4, lanes_ * 3 / 2))));
    });
  }

  void gather(const ConvWorker& worker, Index group, const ConvBox& box, const PlanarPatch& patch) const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    const PerAxis<Index>& strides = problem().input.strides;
    const Range slices = axes[depth_axis].reach(box[depth_axis]);
    const Range lines = axes[height_axis].reach(box[height_axis]);
    const Range inside_lines = overlap(lines, {0, axes[height_axis].input});
    auto* to = reinterpret_cast<float*>(worker.scratch + patch_at_);
    const auto clear = [](float* from, Index count) {
      std::memset(from, 0, static_cast<std::size_t>(count * word_size));
    };
    for (Index input_channel = 0; input_channel < problem().group_inputs; ++input_channel) {
      const Index plane = box[batch_axis].begin * strides[batch_axis] + inside_lines.begin * strides[height_axis] +
                          problem().input.channels.offset(group * problem().group_inputs + input_channel);
      for (Index tap = 0; tap < axes[width_axis].kernel; ++tap, to += patch.section) {
        const Range pixels = shifted(box[width_axis], tap * axes[width_axis].dilation - axes[width_axis].padding);
        const Range inside = overlap(pixels, {0, axes[width_axis].input});
        for (Index slice = slices.begin; slice < slices.end; ++slice) {
          float* start = to + (slice - slices.begin) * patch.slice;
          const bool reads =
              slice >= 0 && slice < axes[depth_axis].input && inside.size() > 0 && inside_lines.size() > 0;
          if (!reads || inside.size() < pixels.size() || inside_lines.size() < lines.size())
            clear(start, lines.size() * patch.line);
          if (!reads) continue;
          input().read_plane(worker,
                             {plane + slice * strides[depth_axis] + inside.begin, strides[height_axis],
                              inside_lines.size(), patch.line},
                             {0, 1, inside.size(), 1},
                             start + (inside_lines.begin - lines.begin) * patch.line + (inside.begin - pixels.begin));
        }
      }
    }
    // The kernel reads past the last position. Stale bytes there could be subnormal, which is slow.
    clear(to, planar_overrun);
  }

  void compute_box(const ConvWorker& worker, Index group, const ConvRegion& region, Lookahead* lookahead) const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    const PlanarPatch patch(problem(), sides_of(region.box));
    gather(worker, group, region.box, patch);
    auto* starts = reinterpret_cast<Index*>(worker.scratch + starts_at_);
    list_offsets(
        {problem().group_inputs, axes[1].kernel, axes[2].kernel, axes[3].kernel},
        {axes[3].kernel * patch.section, axes[1].dilation * patch.slice, axes[2].dilation * patch.line, patch.section},
        starts);

    for (Index first = region.channels.begin; first < region.channels.end; first += rows_) {
      const Range channels{first, std::min(first + rows_, region.channels.end)};
      const Range rows = shifted(channels, -group * problem().group_outputs);
      PlanarArgs args{.starts = starts,
                      .steps = weights_.steps(),
                      .weights = reinterpret_cast<const float*>(worker.scratch + weights_at_),
                      .weights_pitch = rows.size(),
                      .bias = output().bias(worker.operands, channels, worker.scratch + bias_at_),
                      .rows = rows.size(),
                      .lookahead = lookahead};
      if (worker.packed != nullptr) {
        args.weights_pitch = problem().group_outputs;
        args.weights =
            reinterpret_cast<const float*>(worker.packed) + group * args.steps * args.weights_pitch + rows.begin;
      } else {
        weights_.pack_rows(worker.operands.data[weight_operand], group, rows, worker.scratch + weights_at_);
      }
      ConvRegion part{region.box, channels, region.accumulate};
      for (Index slice = 0; slice < region.box[depth_axis].size(); ++slice) {
        part.box[depth_axis] = shifted({slice, slice + 1}, region.box[depth_axis].begin);
        args.pixels = reinterpret_cast<const float*>(worker.scratch + patch_at_) + slice * patch.slice;
        compute_slice(worker, part, args);
      }
    }
  }

  void compute_slice(const ConvWorker& worker, const ConvRegion& region, PlanarArgs args) const {
    const VolumeLayout& layout = problem().output;
    const Axis positions = layout.positions(region.box);
    args.positions = positions.extent();
    if (!writes_directly_ || region.accumulate || !positions.is_plain() || positions.inner().stride != 1) {
      const Sums sums{worker.scratch + sums_at_, sums_pitch_};
      args.to = sums.floats();
      args.to_pitch = sums.pitch;
      kernel_(args);
      return output().write_planes(worker, region, sums);
    }
    args.to = reinterpret_cast<float*>(worker.operands.data[output_operand]) + layout.first +
              layout.offset(region.box) + layout.channels.offset(region.channels.begin);
    args.to_pitch = layout.channels.inner().stride;
    args.streams = streams_ && reinterpret_cast<std::uintptr_t>(args.to) % cache_line == 0 &&
                   args.to_pitch * word_size % cache_line == 0;
    kernel_(args);
  }

  PlanarWeights weights_;
  PerAxis<Index> sides_;
  Index rows_;
  PlanarKernel kernel_;
  Index lanes_;
  bool writes_directly_;
  bool streams_;
  Index sums_pitch_;
  Index patch_at_, starts_at_, weights_at_, sums_at_, bias_at_;
};

}  // namespace

bool suits_planar(const ConvProblem& problem) {
  const auto is_near = [](const ConvAxis& axis) { return axis.stride == 1 && (axis.kernel - 1) * axis.dilation <= 16; };
  return has_plain_planes(problem) && std::ranges::all_of(problem.axes, is_near) &&
         problem.group_inputs * problem.taps() <= most_steps &&
         PlanarPatch(problem, planar_sides(problem)).size <= 2 * most_patch_floats;
}

Index planar_positions(const ConvProblem& problem) {
  const PerAxis<Index> sides = planar_sides(problem);
  return sides[height_axis] * sides[width_axis];
}

std::unique_ptr<ConvRoutine> plan_planar_conv(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<PlanarConv>(problem, kernels);
}

}  // namespace tilewright::detail
