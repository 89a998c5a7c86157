// The cost model. Its unit is the time of one vector multiply-add, and it counts one group of one batch item.
// Its constants were fitted to the times of every tile on 290 shapes, with AVX2; bench/conv_sweep.py checks them.
#include <cmath>
#include <functional>

#include "cpu/conv/algorithms.h"

namespace tilewright::detail {
namespace {

/// To move one vector of channels through a transform, a gather or a scatter.
constexpr double pass_cost = 8;
/// Likewise into a slab, or from there to its points. It costs a pass more if the slabs are larger than this.
constexpr double slab_cost = 6;
constexpr double most_cached_slab_bytes = 1 << 20;
/// Winograd's products are short, and their operands come from the level 2 cache. Each also has a cost of its own.
constexpr double point_multiply_cost = 1.6;
constexpr double point_product_cost = 24;
/// To pack one vector of a weight.
constexpr double packing_cost = 40;
/// Winograd's weights are up to eleven times the size of the plain ones.
constexpr double most_winograd_bytes = 128 << 20;

double real(Index value) { return static_cast<double>(value); }

/// To bring one vector of a weight of `bytes` to the core, from the last cache or from memory.
double streaming_cost(double bytes, const Kernels& kernels) {
  return (bytes > (16 << 20) ? 12.0 : 3.0) * kernels.lanes / 16;
}

struct Vectors {
  Vectors(const ConvProblem& problem, const Kernels& kernels)
      : in(real(ceil_div(problem.group_inputs, kernels.lanes))),
        out(real(ceil_div(problem.group_outputs, kernels.lanes))) {}

  /// A register tile that is one vector wide needs a load for each multiply.
  [[nodiscard]] double narrow_cost() const { return out == 1 ? 0.5 : 0; }

  double in;
  double out;
};

double direct_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Vectors vectors(problem, kernels);
  const double weights =
      real(problem.taps() * ceil_div(problem.group_inputs, direct_multiplier(problem, kernels).group)) * vectors.out;
  const double bytes = weights * real(problem.groups * kernels.lanes * word_size);
  const double positions = real(problem.positions());
  return positions * (weights * (1 + vectors.narrow_cost()) + pass_cost * (vectors.in + vectors.out)) +
         weights * ((1 + positions / 256) / 2 * streaming_cost(bytes, kernels) + problem.packing_share * packing_cost);
}

double planar_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Index positions = planar_positions(problem);
  const double vectors = real(problem.positions() * ceil_div(positions, 2 * kernels.lanes) * 2) / real(positions);
  const double steps = real(problem.group_inputs * problem.taps());
  const double copies = real(problem.group_inputs * problem.axes[width_axis].kernel);
  return vectors * (steps * (real(problem.group_outputs) + 0.5) + pass_cost / 2 * copies);
}

std::optional<double> winograd_cost(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile) {
  const WinogradCuts cuts(problem, tile);
  const Vectors vectors(problem, kernels);
  const double weights = real(cuts.products()) * real(problem.group_inputs) * vectors.out;
  const double bytes = weights * real(problem.groups * kernels.lanes * word_size);
  if (bytes > most_winograd_bytes && (tile.depth > 1 || tile.side > 2)) return {};
  const PerAxis<Index> box = cuts.box();
  double tiles = real(cuts.phases());
  double tasks = tiles;
  for (const SlidingAxis axis : {depth_axis, height_axis, width_axis}) {
    tiles *= real(cuts[axis].tiles());
    tasks *= real(ceil_div(cuts[axis].tiles(), box[axis]));
  }
  const Index side = tile.side;
  const double pixels = real((box[height_axis] * side + 2) * (box[width_axis] * side + 2));
  const double slabs = real(cuts.planes() * cuts[depth_axis].points * box[depth_axis]) * pixels * vectors.in;
  const bool are_cached = slabs * real(kernels.lanes * word_size) <= most_cached_slab_bytes;
  const double gather = slabs / real(volume_of(box) / box[batch_axis]) * (slab_cost + (are_cached ? 0 : pass_cost));
  const Index passes = cuts[depth_axis].products() * cuts.pieces(height_axis) * cuts.pieces(width_axis);
  const double forward = real(passes * cuts.plane_points()) * vectors.in * slab_cost;
  const double back = real(cuts[depth_axis].points * cuts.plane_points() + volume_of(cuts.tile())) * vectors.out;
  return tiles * (gather + forward + weights * (point_multiply_cost + vectors.narrow_cost()) + back * pass_cost) +
         tasks * (weights * streaming_cost(bytes, kernels) + real(cuts.products()) * vectors.out * point_product_cost) +
         weights * problem.packing_share * packing_cost;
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
      const WinogradTile tile{slices, side};
      const double cost = winograd_cost(problem, kernels, tile).value_or(HUGE_VAL);
      // A larger tile takes more memory and rounds worse, so it must gain clearly.
      if (cost < 0.95 * least) consider(cost, [&, tile] { return plan_winograd_conv(problem, kernels, tile); });
    }
  }
  return best();
}

}  // namespace tilewright::detail
