// For channels-first volumes with few multiplies per pixel, where transposing them would cost as much as the product.
// Positions lie in the vector lanes. The patch holds each line once per tap of the width, already shifted, so that a
// box's positions follow each other with no gap for every tap.
#include <cstdint>
#include <utility>

#include <cstring>

#include "core/check.h"
#include "cpu/conv/algorithms.h"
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

/// The input channels that one patch holds. A tile's pixels and the weights then stay in the level 1 cache together.
Index chunk_of(const ConvProblem& problem) {
  return even_piece(problem.group_inputs, most_staged_steps / problem.taps());
}

/// The patch is [channel][width tap][slice][line][pixel].
struct PlanarPatch {
  PlanarPatch(const ConvProblem& problem, const PerAxis<Index>& sides)
      : line(sides[width_axis]),
        slice(round_up(problem.axes[height_axis].reach({0, sides[height_axis]}).size() * line, 16)),
        section((problem.axes[depth_axis].reach({0, sides[depth_axis]}).size() * slice) | 16),
        size(chunk_of(problem) * problem.axes[width_axis].kernel * section) {}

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
  // With few outputs per group, the gather of the border counts.
  if (problem.group_outputs < 8 && chunk_of(problem) == problem.group_inputs) grow(depth_axis, 8);
  return sides;
}

class PlanarConv final : public ConvRoutine {
 public:
  PlanarConv(const ConvProblem& given, const Kernels& kernels)
      : ConvRoutine(given, kernels, DType::f32),
        weights_(problem(), kernels),
        sides_(planar_sides(given)),
        chunk_(chunk_of(given)),
        rows_(even_piece(given.group_outputs, most_rows)),
        kernel_(kernels.planar),
        lanes_(kernels.lanes),
        writes_directly_(given.output.channels.is_plain() && !given.residual &&
                         given.activation.kind == Activation::Kind::none),
        streams_(writes_directly_ && given.output.dtype == DType::f32 &&
                 given.axes[batch_axis].output * given.outputs() * given.positions() * word_size > most_cached_bytes),
        sums_pitch_(spread_pitch(sides_[height_axis] * sides_[width_axis])) {
    ScratchMap map;
    patch_at_ = map.add((PlanarPatch(given, sides_).size + planar_overrun) * word_size);
    starts_at_ = map.add(weights_.steps() * Index{sizeof(Index)});
    weights_at_ = map.add(weights_.steps() * rows_ * word_size);
    sums_at_ = map.add((rows_ * sums_pitch_ + planar_overrun) * word_size);
    bias_at_ = map.add(rows_ * word_size);
    set_needs(map.size(), map.size());
  }

  [[nodiscard]] std::string_view name() const override { return "planar"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, rows_); }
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
    const Index parts = ceil_div(outputs, rows_);
    const Index tasks = groups.size() * boxes.count() * parts;
    const auto part_of = [&](Index task) {
      const Quotient rows = divide(task, parts);
      const Quotient box = divide(rows.whole, boxes.count());
      const Index group = groups.begin + box.whole;
      const Range channels =
          overlap(shifted(piece_of({0, outputs}, rows_, rows.rest), group * outputs), region.channels);
      return std::pair{group, ConvRegion{boxes[box.rest], channels, region.accumulate}};
    };
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const auto [group, part] = part_of(task);
      if (part.channels.size() == 0) return;
      const PlanarArgs args = arguments(worker, group, part);
      for (Index first = 0; first < inputs; first += chunk_) {
        const Range some{first, std::min(first + chunk_, inputs)};
        PrefetchList coming;
        if (some.end < inputs) {
          input().prefetch(worker.operands, part.box, shifted(piece_of({some.end, inputs}, chunk_, 0), group * inputs),
                           coming);
        } else if (task + 1 < tasks) {
          const auto [next_group, next] = part_of(task + 1);
          input().prefetch(worker.operands, next.box, shifted({0, chunk_}, next_group * inputs), coming);
        }
        if (some.end == inputs && !streams_) output().prefetch(worker.operands, part, coming);
        const Index products = volume_of(part.box) * some.size() * problem().taps() * part.channels.size();
        compute_chunk(worker, group, part, some, args,
                      coming.spread_over(products / (lanes_ * std::min(outputs * 4, lanes_ * 3 / 2))));
      }
    });
  }

  /// The weights and the bias.
  [[nodiscard]] PlanarArgs arguments(const ConvWorker& worker, Index group, const ConvRegion& region) const {
    const Range rows = shifted(region.channels, -group * problem().group_outputs);
    PlanarArgs args{.weights = reinterpret_cast<const float*>(worker.scratch + weights_at_),
                    .weights_pitch = rows.size(),
                    .bias = output().bias(worker.operands, region.channels, worker.scratch + bias_at_),
                    .rows = rows.size()};
    if (worker.packed != nullptr) {
      args.weights_pitch = problem().group_outputs;
      args.weights =
          reinterpret_cast<const float*>(worker.packed) + group * weights_.steps() * args.weights_pitch + rows.begin;
    } else {
      weights_.pack_rows(worker.operands.data[weight_operand], group, rows, worker.scratch + weights_at_);
    }
    return args;
  }

  void gather(const ConvWorker& worker, Range channels, const ConvBox& box, const PlanarPatch& patch) const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    const PerAxis<Index>& strides = problem().input.strides;
    const Range slices = axes[depth_axis].reach(box[depth_axis]);
    const Range lines = axes[height_axis].reach(box[height_axis]);
    const Range inside_lines = overlap(lines, {0, axes[height_axis].input});
    auto* to = reinterpret_cast<float*>(worker.scratch + patch_at_);
    const auto clear = [](float* from, Index count) {
      std::memset(from, 0, static_cast<std::size_t>(count * word_size));
    };
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
      const Index plane = box[batch_axis].begin * strides[batch_axis] + inside_lines.begin * strides[height_axis] +
                          problem().input.channels.offset(channel);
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

  /// A pointwise layer needs no patch if the box's lines follow each other in the input.
  [[nodiscard]] bool reads_in_place(const ConvBox& box) const {
    const auto is_plain = [](const ConvAxis& axis) {
      return axis.kernel == 1 && axis.padding == 0 && axis.output <= axis.input;
    };
    return problem().input.dtype == DType::f32 && std::ranges::all_of(problem().axes, is_plain) &&
           (box[height_axis].size() == 1 || problem().input.strides[height_axis] == box[width_axis].size());
  }

  void compute_chunk(const ConvWorker& worker, Index group, const ConvRegion& region, Range inputs, PlanarArgs args,
                     Lookahead* lookahead) const {
    const PerAxis<ConvAxis>& axes = problem().axes;
    const PlanarPatch patch(problem(), sides_of(region.box));
    const Range channels = shifted(inputs, group * problem().group_inputs);
    const VolumeLayout& layout = problem().input;
    auto* starts = reinterpret_cast<Index*>(worker.scratch + starts_at_);
    args.stages = reads_in_place(region.box);
    if (args.stages) {
      for (Index at = 0; at < channels.size(); ++at) starts[at] = layout.channels.offset(channels.begin + at);
    } else {
      gather(worker, channels, region.box, patch);
      list_offsets({inputs.size(), axes[1].kernel, axes[2].kernel, axes[3].kernel},
                   {axes[3].kernel * patch.section, axes[1].dilation * patch.slice, axes[2].dilation * patch.line,
                    patch.section},
                   starts);
    }
    auto* sums = reinterpret_cast<float*>(worker.scratch + sums_at_);
    args.starts = starts;
    args.steps = inputs.size() * problem().taps();
    args.weights += inputs.begin * problem().taps() * args.weights_pitch;
    args.earlier = inputs.begin > 0 ? sums : nullptr;
    args.to = sums;
    args.to_pitch = args.earlier_pitch = sums_pitch_;
    args.positions = region.box[height_axis].size() * region.box[width_axis].size();
    args.lookahead = lookahead;
    ConvRegion part = region;
    for (Index slice = 0; slice < region.box[depth_axis].size(); ++slice) {
      part.box[depth_axis] = shifted({slice, slice + 1}, region.box[depth_axis].begin);
      args.pixels = args.stages
                        ? reinterpret_cast<const float*>(worker.operands.data[input_operand]) + layout.offset(part.box)
                        : reinterpret_cast<const float*>(worker.scratch + patch_at_) + slice * patch.slice;
      inputs.end < problem().group_inputs ? kernel_(args) : finish_slice(worker, part, args);
    }
  }

  void finish_slice(const ConvWorker& worker, const ConvRegion& region, PlanarArgs args) const {
    const VolumeLayout& layout = problem().output;
    const Axis positions = layout.positions(region.box);

    if (!writes_directly_ || region.accumulate || !positions.is_plain() || positions.inner().stride != 1) {
      kernel_(args);
      return output().write_planes(worker, region, {worker.scratch + sums_at_, sums_pitch_});
    }
    const Index offset = layout.first + layout.offset(region.box) + layout.channels.offset(region.channels.begin);
    args.type = layout.dtype;
    args.to = worker.operands.data[output_operand] + offset * size_of(layout.dtype);
    args.to_pitch = layout.channels.inner().stride;
    args.streams = streams_ && reinterpret_cast<std::uintptr_t>(args.to) % cache_line == 0 &&
                   args.to_pitch * word_size % cache_line == 0;
    kernel_(args);
  }

  PlanarWeights weights_;
  PerAxis<Index> sides_;
  Index chunk_;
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
