// The cost model. Its unit is the time of one vector multiply-add, and it counts one group of one batch item.
#include <cmath>
#include <functional>

#include "cpu/conv/algorithms.h"

namespace tilewright::detail {
namespace {

/// To move one vector of channels through a transform, a gather or a scatter.
constexpr double pass_cost = 8;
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

  double in;
  double out;
};

double direct_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Vectors vectors(problem, kernels);
  const double weights =
      real(problem.taps() * ceil_div(problem.group_inputs, direct_multiplier(problem, kernels).group)) * vectors.out;
  const double bytes = weights * real(problem.groups * kernels.lanes * word_size);
  const double positions = real(problem.positions());
  return positions * (weights + pass_cost * (vectors.in + vectors.out)) +
         weights * ((1 + positions / 256) * streaming_cost(bytes, kernels) + problem.packing_share * packing_cost);
}

double planar_cost(const ConvProblem& problem, const Kernels& kernels) {
  const Index positions = planar_positions(problem);
  const double vectors = real(problem.positions() * ceil_div(positions, 2 * kernels.lanes) * 2) / real(positions);
  const double steps = real(problem.group_inputs * problem.taps());
  const double copies = real(problem.group_inputs * problem.axes[width_axis].kernel);
  return vectors * (steps * (real(problem.group_outputs) + 0.5) + pass_cost / 2 * copies);
}

std::optional<double> winograd_cost(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile) {
  const PerAxis<ConvAxis>& axes = problem.axes;
  const Vectors vectors(problem, kernels);
  const double points = real((tile.depth + axes[depth_axis].kernel - 1) * (tile.side + 2) * (tile.side + 2));
  const double weights = points * real(problem.group_inputs) * vectors.out;
  const double bytes = weights * real(problem.groups * kernels.lanes * word_size);
  if (bytes > most_winograd_bytes && (tile.depth > 1 || tile.side > 2)) return {};
  const PerAxis<Index> counts{1, ceil_div(axes[depth_axis].output, tile.depth),
                              ceil_div(axes[height_axis].output, tile.side),
                              ceil_div(axes[width_axis].output, tile.side)};
  const PerAxis<Index> box = winograd_box(problem, tile);
  const double tasks = real(ceil_div(counts[1], box[1]) * ceil_div(counts[2], box[2]) * ceil_div(counts[3], box[3]));
  // A short product does not keep the multiplier busy.
  const double products = weights * (1 + 2 / real(problem.group_inputs));
  const double passes = (points + real(tile.depth * tile.side * tile.side)) * (vectors.in + vectors.out);
  return real(volume_of(counts)) * (products + pass_cost * passes) +
         weights * (tasks * streaming_cost(bytes, kernels) + problem.packing_share * packing_cost);
}

}  // namespace

bool has_plain_planes(const ConvProblem& problem) {
  return problem.input.strides[width_axis] == 1 && problem.output.strides[width_axis] == 1 &&
         problem.output.channels.extent() == problem.outputs() && !problem.input_norm && !problem.statistics &&
         problem.scales == 0 && problem.has_plain_sources();
}

bool suits_winograd(const ConvProblem& problem) {
  const auto is_three_taps = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return is_three_taps(problem.axes[height_axis]) && is_three_taps(problem.axes[width_axis]) &&
         problem.axes[depth_axis].kernel <= most_mixed;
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
  const Index deepest = depth.kernel == 3 && depth.stride == 1 && depth.dilation == 1 ? deepest_winograd_tile : 1;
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
