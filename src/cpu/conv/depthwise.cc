#include <cstring>

#include "core/check.h"
#include "cpu/conv/methods.h"
#include "cpu/conv/patch.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

using enum ConvProblem::Operand;

/// A task takes one cache line of channels.
constexpr Index chunk = depthwise_channels;
constexpr Index most_taps = 512;
constexpr Index most_patch_pixels = 4096;

/// For each chunk of channels, for each box of taps: a row of channels per tap.
class DepthwiseWeights final : public Packing {
 public:
  DepthwiseWeights(const ConvProblem& problem, const Kernels& kernels)
      : problem_(problem), widen_(kernels, problem.weight_type, DType::f32), taps_(tap_boxes(problem, most_taps)) {}

  [[nodiscard]] std::string key() const override {
    return join("depthwise ", problem_.groups, " x ",
                Dims{problem_.axes[1].kernel, problem_.axes[2].kernel, problem_.axes[3].kernel}, " ",
                problem_.weight_type);
  }
  [[nodiscard]] Index size() const override {
    return checked_mul(ceil_div(problem_.groups, chunk) * taps_.count(), part_size());
  }
  [[nodiscard]] Index part_size() const { return volume_of(taps_.sides()) * chunk * word_size; }
  [[nodiscard]] const BoxGrid& taps() const { return taps_; }

  void pack(std::byte* weight, std::byte* to, const Threads& /*threads*/) const override {
    for (Index part = 0; part * part_size() < size(); ++part) pack_part(weight, part, to + part * part_size());
  }

  void pack_part(std::byte* weight, Index part, std::byte* to) const {
    const Quotient at = divide(part, taps_.count());
    const Range channels = piece_of({0, problem_.groups}, chunk, at.whole);
    const Layout& axes = problem_.weight.axes;
    const VolumeLayout kernel{.strides = {0, axes[2].inner().stride, axes[3].inner().stride, axes[4].inner().stride}};
    const ConvBox box = taps_[at.rest];
    const Axis positions = kernel.positions(box);
    std::memset(to, 0, static_cast<std::size_t>(part_size()));
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
      const FormatLayout::Origin origin = problem_.weight.origin(channel);
      const Index offset = problem_.first_weight + origin.offset + axes[1].offset(origin.inputs) + kernel.offset(box);
      widen_.gather({weight + offset * widen_.from_size,
                     positions,
                     axes[0],
                     {0, positions.extent()},
                     {origin.outputs, origin.outputs + 1}},
                    to + (channel - channels.begin) * word_size, chunk);
    }
  }

 private:
  const ConvProblem& problem_;
  Converter widen_;
  BoxGrid taps_;
};

class DepthwiseConv final : public ConvRoutine {
 public:
  DepthwiseConv(const ConvProblem& given, const Kernels& kernels)
      : ConvRoutine(given, kernels, DType::f32),
        weights_(problem(), kernels),
        sides_(fitting_sides()),
        patch_(problem(), sides_, weights_.taps().sides()),
        kernel_(kernels.depthwise),
        lanes_(kernels.lanes) {
    ScratchMap map;
    patch_at_ = map.add(patch_.pixels() * chunk * word_size);
    rows_at_ = map.add(volume_of(sides_) * Index{sizeof(Index)});
    taps_at_ = map.add(volume_of(weights_.taps().sides()) * Index{sizeof(Index)});
    weights_at_ = map.add(weights_.part_size());
    sums_at_ = map.add(volume_of(sides_) * chunk * word_size);
    bias_at_ = map.add(chunk * word_size);
    set_needs(map.size(), map.size());
  }

  [[nodiscard]] std::string_view name() const override { return "depthwise"; }
  [[nodiscard]] const Packing* packing() const override { return &weights_; }

 private:
  [[nodiscard]] double work() const override {
    return static_cast<double>(problem().taps() + 8) / static_cast<double>(lanes_);
  }
  [[nodiscard]] Index positions_per_task() const override { return volume_of(sides_); }

  /// With so few multiplies per pixel, the gather of the border counts. So the box is deep as well as high.
  [[nodiscard]] PerAxis<Index> fitting_sides() const {
    const PerAxis<Index> extents = output_extents(problem());
    for (Index positions = 2048;; positions /= 2) {
      const Index depth =
          problem().axes[depth_axis].kernel > 1 && positions >= 256 ? even_piece(extents[depth_axis], 4) : 1;
      PerAxis<Index> flat = extents;
      flat[depth_axis] = ceil_div(extents[depth_axis], depth);
      PerAxis<Index> sides = box_sides(flat, positions / depth);
      sides[depth_axis] *= depth;
      if (positions == 16 || Patch(problem(), sides, weights_.taps().sides()).pixels() <= most_patch_pixels)
        return sides;
    }
  }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const BoxGrid boxes(region.box, sides_);
    const Range chunks{region.channels.begin / chunk, ceil_div(region.channels.end, chunk)};
    const bool planar = problem().input.channels.inner().stride != 1;
    const Index tasks = boxes.count() * chunks.size();
    const auto part_of = [&](Index task) {
      const Quotient at = divide(task, planar ? boxes.count() : chunks.size());
      const Index first = (chunks.begin + (planar ? at.whole : at.rest)) * chunk;
      return ConvRegion{boxes[planar ? at.rest : at.whole], overlap({first, first + chunk}, region.channels),
                        region.accumulate};
    };
    job.for_each(tasks, [&](Index task, const ConvWorker& worker) {
      const ConvRegion part = part_of(task);
      PrefetchList coming;
      output().prefetch(worker.operands, part, coming);
      if (task + 1 < tasks) {
        const ConvRegion next = part_of(task + 1);
        input().prefetch(worker.operands, next.box, next.channels, coming);
      }
      compute_box(worker, part, coming.spread_over(volume_of(part.box) * problem().taps() / depthwise_rows));
    });
  }

  void compute_box(const ConvWorker& worker, const ConvRegion& region, Lookahead* lookahead) const {
    const Index index = region.channels.begin / chunk;
    const Sums sums{worker.scratch + sums_at_, chunk};
    auto* row_starts = reinterpret_cast<Index*>(worker.scratch + rows_at_);
    auto* tap_starts = reinterpret_cast<Index*>(worker.scratch + taps_at_);
    list_offsets(sides_of(region.box), scaled(patch_.output_pitches(), chunk), row_starts);
    for (Index block = 0; block < weights_.taps().count(); ++block) {
      const ConvBox taps = weights_.taps()[block];
      const Index part = index * weights_.taps().count() + block;
      if (worker.packed == nullptr)
        weights_.pack_part(worker.operands.data[weight_operand], part, worker.scratch + weights_at_);
      const std::byte* weights =
          worker.packed != nullptr ? worker.packed + part * weights_.part_size() : worker.scratch + weights_at_;
      patch_.gather(input(), worker, region.box, taps, {piece_of({0, problem().groups}, chunk, index), chunk, false},
                    worker.scratch + patch_at_);
      list_offsets(sides_of(taps), scaled(patch_.tap_pitches(), chunk), tap_starts);
      kernel_({reinterpret_cast<const float*>(worker.scratch + patch_at_), row_starts, volume_of(region.box),
               tap_starts, volume_of(taps), reinterpret_cast<const float*>(weights), sums.floats(), block > 0,
               lookahead});
    }
    output().write(worker, region, sums.at(0, region.channels.begin % chunk),
                   output().bias(worker.operands, region.channels, worker.scratch + bias_at_));
  }

  DepthwiseWeights weights_;
  PerAxis<Index> sides_;
  Patch patch_;
  DepthwiseKernel kernel_;
  Index lanes_;
  Index patch_at_, rows_at_, taps_at_, weights_at_, sums_at_, bias_at_;
};

}  // namespace

std::unique_ptr<ConvRoutine> plan_depthwise_conv(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<DepthwiseConv>(problem, kernels);
}

}  // namespace tilewright::detail
