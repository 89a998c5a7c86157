// The cost model. Its unit is the time of one vector multiply-add, and it counts one group of one batch item.
// Its constants were fitted to the times of every route on 384 shapes, with AVX2; bench/conv_sweep.py checks them.
#include <cmath>
#include <functional>

#include "cpu/conv/algorithms.h"
#include "cpu/conv/zones.h"

namespace tilewright::detail {
namespace {

/// To pack one vector of a weight.
constexpr double packing_cost = 40;
/// Larger weights come from memory, and not from the last cache.
constexpr double most_cached_bytes = 16 << 20;
/// A larger Winograd weight keeps only its taps, which costs about a tenth more time.
constexpr double most_points_bytes = 32 << 20;

double real(Index value) { return static_cast<double>(value); }

/// To bring `vectors` of each group's weight to the core once.
double streaming_cost(double vectors, double cached, const ConvProblem& problem, const Kernels& kernels) {
  const double bytes = vectors * real(problem.groups * kernels.lanes * word_size);
  return vectors * (cached + (bytes > most_cached_bytes ? 1.5 : 0)) * kernels.lanes / 8;
}

struct Vectors {
  Vectors(const ConvProblem& problem, const Kernels& kernels)
      : in(real(ceil_div(problem.group_inputs, kernels.lanes))),
        out(real(ceil_div(problem.group_outputs, kernels.lanes))) {}

  /// A register tile that is one vector wide needs a load for each multiply.
  [[nodiscard]] double narrow_cost() const { return out == 1 ? 0.4 : 0; }

  double in;
  double out;
};

/// The taps that a direct convolution multiplies, for all its outputs and for one output of each zone.
struct LiveTaps {
  explicit LiveTaps(const ConvProblem& problem) {
    for (std::size_t axis = depth_axis; axis < sliding_axes; ++axis) {
      const ConvAxis& along = problem.axes[axis];
      Zone whole{{Range{0, 1}, Range{0, 1}, Range{0, 1}, Range{0, 1}}, {}};
      whole.outputs[axis] = {0, along.output};
      whole.taps[axis] = {0, along.kernel};
      double all = 0, one = 0;
      // An axis has up to two zones for each tap, and planning must be quick at any size.
      const std::size_t uncut = along.kernel > 64 ? depth_axis : first_axis_without_zones(problem);
      for_each_zone(problem, whole, uncut, [&](const Zone& zone) {
        all += real(zone.outputs[axis].size()) * real(zone.taps[axis].size());
        one += real(zone.taps[axis].size());
      });
      of_outputs *= all;
      of_zones *= one;
    }
  }

  double of_outputs = 1;
  double of_zones = 1;
};

double direct_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Vectors vectors(problem, kernels);
  const LiveTaps taps(problem);
  const double steps = real(ceil_div(problem.group_inputs, direct_multiplier(problem, kernels).group));
  const double weights = real(problem.taps()) * steps * vectors.out;
  const double positions = real(problem.positions());
  double pixels = positions;
  for (const ConvAxis& along : problem.axes) pixels *= real(std::min<Index>(along.stride, 2));
  // Each tap is a loop of its own, and a zone's last tile is often too low to hide the multiplier's latency.
  const double zones =
      first_axis_without_zones(problem) < sliding_axes
          ? 0
          : 3 * taps.of_outputs * vectors.out + 6.4 * taps.of_zones * steps * std::ceil(vectors.out / 2);
  return taps.of_outputs * steps * vectors.out * (1.05 + vectors.narrow_cost()) + zones + 5 * pixels * vectors.in +
         positions * vectors.out + (1 + positions / 256) * streaming_cost(weights, 0, problem, kernels) +
         weights * problem.packing_share * packing_cost;
}

double planar_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Index positions = planar_positions(problem);
  const double vectors = real(problem.positions() * ceil_div(positions, 2 * kernels.lanes) * 2) / real(positions);
  const double steps = real(problem.group_inputs * problem.taps());
  const double copies = real(problem.group_inputs * problem.axes[width_axis].kernel);
  return vectors * (steps * (real(problem.group_outputs) + 0.5) + 4 * copies);
}

double winograd_cost(const ConvProblem& problem, const Kernels& kernels, const WinogradCuts& cuts, bool holds_points) {
  const Vectors vectors(problem, kernels);
  const WinogradCut& depth = cuts[depth_axis];
  const double per_point = real(problem.group_inputs) * vectors.out;
  const double plane_taps = real(problem.axes[height_axis].kernel * problem.axes[width_axis].kernel);
  const double points = real(cuts.products()) * per_point;
  const double taps = real(depth.outputs > 1 ? depth.axis.kernel : depth.products()) * plane_taps * per_point;
  const double stored = holds_points ? points : taps;
  // Where memory has a price, the limit falls steeply.
  const double limit = most_points_bytes * std::pow(1 - problem.packing_share, 4) + (1 << 20);
  if (holds_points && stored * real(problem.groups * kernels.lanes * word_size) > limit) return HUGE_VAL;

  const PerAxis<Index> box = cuts.box(is_light(problem, holds_points));
  double tiles = real(cuts.phases());
  double tasks = tiles;
  for (const SlidingAxis axis : {depth_axis, height_axis, width_axis}) {
    tiles *= real(cuts[axis].tiles());
    tasks *= real(ceil_div(cuts[axis].tiles(), box[axis]));
  }
  const Index side = cuts[width_axis].outputs;
  const double pixels = real((box[height_axis] * side + 2) * (box[width_axis] * side + 2));
  const double slabs = real(cuts.planes() * depth.points * box[depth_axis]) * pixels * vectors.in;
  const bool are_cached = slabs * real(kernels.lanes * word_size) <= 1 << 20;
  const double gather = slabs / real(volume_of(box) / box[batch_axis]) * (are_cached ? 11 : 19.5);
  const double plane_points = real(cuts.pieces(height_axis) * cuts.pieces(width_axis) * cuts.plane_points());
  const double forward = real(depth.products()) * plane_points * vectors.in * 5.5;
  const double back = real(depth.points * cuts.plane_points() + volume_of(cuts.tile())) * vectors.out * 5.2;
  const double weighing =
      holds_points ? 0 : real(depth.products()) * per_point * (plane_points + plane_taps * (depth.outputs > 1 ? 3 : 1));
  const double repeats = real(ceil_div(problem.group_outputs, most_winograd_columns));
  return tiles * (repeats * (gather + forward) + points * (1.14 + 1.6 * vectors.narrow_cost()) + back) +
         tasks *
             (streaming_cost(stored, 1.5, problem, kernels) + real(cuts.products()) * vectors.out * 92 + 5 * weighing) +
         stored * problem.packing_share * packing_cost;
}

}  // namespace

bool has_plain_planes(const ConvProblem& problem) {
  return problem.input.strides[width_axis] == 1 && problem.output.strides[width_axis] == 1 &&
         problem.output.channels.extent() == problem.outputs() && !problem.input_norm && !problem.statistics &&
         problem.scales == 0 && problem.has_plain_sources();
}

std::unique_ptr<ConvRoutine> plan_conv3d(const ConvProblem& problem, const Kernels& kernels) {
  if (problem.group_inputs == 1 && problem.group_outputs == 1 && problem.algorithm != ConvAlgorithm::winograd) {
    return plan_depthwise_conv(problem, kernels);
  }
  std::function<std::unique_ptr<ConvRoutine>()> best;
  double least = HUGE_VAL;
  const auto consider = [&](double cost, const auto& plan) {
    if (cost >= least) return;
    least = cost;
    best = plan;
  };
  if (problem.algorithm != ConvAlgorithm::winograd) {
    consider(direct_cost(problem, kernels), [&] { return plan_direct_conv(problem, kernels); });

    if (suits_planar(problem))
      consider(planar_cost(problem, kernels), [&] { return plan_planar_conv(problem, kernels); });
  }
  if (problem.algorithm == ConvAlgorithm::direct || !suits_winograd(problem)) return best();

  const ConvAxis& depth = problem.axes[depth_axis];
  const Index deepest = depth.kernel > 1 && suits_winograd(depth) ? deepest_winograd_tile : 1;
  for (const Index side : {2, 4}) {
    for (Index slices = 1; slices <= deepest; ++slices) {
      const WinogradCuts cuts(problem, {slices, side});
      for (const bool holds_points : {false, true}) {
        const double cost = winograd_cost(problem, kernels, cuts, holds_points);
        // A larger tile, or a larger weight, takes more memory or rounds worse, so it must gain clearly.
        if (cost < 0.97 * least)
          consider(cost, [&, slices, side, holds_points] {
            return plan_winograd_conv(problem, kernels, {slices, side}, holds_points);
          });
      }
    }
  }
  return best();
}

}  // namespace tilewright::detail
