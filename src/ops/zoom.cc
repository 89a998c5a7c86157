#include "tilewright/zoom.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/scan/routines.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;
using enum Interpolation;

/// The spline's response to a voxel falls by 3.7 times with each step, and past this many is below float32's precision.
constexpr Index spline_reach = 13;

/// The weight of a voxel at that distance, in the cubic spline through all the voxels of an endless axis.
double spline_weight(double distance) {
  constexpr double pole = std::numbers::sqrt3 - 2;
  double sum = 0;
  for (int step = -1; step <= 2; ++step) {
    const double knot = std::floor(distance) + step;
    const double t = std::abs(distance - knot);
    const double basis = t < 1 ? (4 - 6 * t * t + 3 * t * t * t) / 6 : (2 - t) * (2 - t) * (2 - t) / 6;
    sum += basis * std::numbers::sqrt3 * std::pow(pole, std::abs(knot));
  }
  return sum;
}

/// These are SciPy's operations in its order, so that a position that is nearly halfway rounds as it does there.
double place_of(Index output, const ZoomPart& part, bool align_corners) {
  const auto k = static_cast<double>(output);
  const auto n = static_cast<double>(part.input_extent);
  const auto m = static_cast<double>(part.output_extent);
  if (align_corners) return m > 1 ? k * ((n - 1) / (m - 1)) : 0;
  return (k + 0.5) * (n / m) - 0.5;
}

/// The first input of an endless axis, and the weights from there on.
std::pair<Index, std::vector<double>> filter_at(double place, Interpolation method) {
  if (method == nearest) return {static_cast<Index>(std::floor(place + 0.5)), {1}};
  if (method == nearest_floor) return {static_cast<Index>(std::ceil(place - 0.5)), {1}};
  const auto before = static_cast<Index>(std::floor(place));
  const double rest = place - std::floor(place);
  if (method == linear) return {before, rest > 0 ? std::vector{1 - rest, rest} : std::vector{1.0}};
  std::vector<double> weights;
  for (Index step = 1 - spline_reach; step <= spline_reach; ++step)
    weights.push_back(spline_weight(rest - static_cast<double>(step)));
  return {before + 1 - spline_reach, weights};
}

ZoomAxis zoom_axis(Interpolation method, bool align_corners, const ZoomPart& part, Index inputs, Index outputs) {
  if (part.input_extent == part.output_extent) method = nearest;
  ZoomAxis axis;
  axis.width = method == cubic ? 2 * spline_reach : (method == linear ? 2 : 1);
  axis.weights.resize(outputs * axis.width);
  const auto inside = [&](Index input) { return std::clamp<Index>(input, 0, part.input_extent - 1); };
  for (Index output = 0; output < outputs; ++output) {
    const auto [first, weights] = filter_at(place_of(part.output_begin + output, part, align_corners), method);
    const Range taps{inside(first), inside(first + std::ssize(weights) - 1) + 1};
    require(taps.begin >= part.input_begin && taps.end <= part.input_begin + inputs, "output slice ",
            part.output_begin + output, " needs the input slices ", taps.begin, " to ", taps.end - 1,
            ", but the part has ", inputs, " from ", part.input_begin, " on");
    std::array<double, 2 * spline_reach> folded{};
    for (Index tap = 0; tap < std::ssize(weights); ++tap) folded[inside(first + tap) - taps.begin] += weights[tap];
    const double total = std::accumulate(folded.begin(), folded.end(), 0.0);
    for (Index tap = 0; tap < taps.size(); ++tap)
      axis.weights[output * axis.width + tap] = static_cast<float>(folded[tap] / total);
    axis.taps.push_back(shifted(taps, -part.input_begin));
  }
  return axis;
}

TensorDesc with_channels(const TensorDesc& desc) {
  if (desc.rank() == 4) return desc;
  return {desc.dtype,
          {1, desc.shape[0], desc.shape[1], desc.shape[2]},
          {0, desc.strides[0], desc.strides[1], desc.strides[2]}};
}

void check_part(std::string_view name, Index begin, Index count, Index extent) {
  require(extent >= 0 && extent <= max_zoom_extent, "the ", name, " must have from 0 to ", max_zoom_extent,
          " voxels on each axis, got ", extent);
  require(begin >= 0 && begin <= extent - count, "the part's ", count, " ", name, " slices from ", begin,
          " on must lie within its extent of ", extent);
}

/// The ranks have been checked.
ZoomProblem problem_of(const TensorDesc& input, const TensorDesc& output, const ZoomGrid& grid) {
  check_writable("output", output);
  ZoomProblem problem{with_channels(input), with_channels(output)};
  for (int axis = 0; axis < 3; ++axis) {
    const Index inputs = problem.input.shape[axis + 1];
    const Index outputs = problem.output.shape[axis + 1];
    const ZoomPart part = axis == 0 && grid.part ? *grid.part : ZoomPart{0, inputs, 0, outputs};
    check_part("input", part.input_begin, inputs, part.input_extent);
    check_part("output", part.output_begin, outputs, part.output_extent);
    require(grid.methods[axis] <= cubic, "the method of axis ", axis, " is unknown");
    if (output.element_count() == 0) continue;
    require(input.element_count() > 0, "an input of shape ", input.shape, " is empty, and cannot fill an output");
    problem.axes[axis] = zoom_axis(grid.methods[axis], grid.align_corners, part, inputs, outputs);
  }
  return problem;
}

std::vector<Parameter> parameters_of(const TensorDesc& input, const TensorDesc& output) {
  check_desc("input", input);
  check_desc("output", output);
  return {{"input", input}, {"output", output, Parameter::output}};
}

std::shared_ptr<const PlanImpl> plan(const ZoomConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const TensorDesc& input = config.input;
  const TensorDesc& output = config.output;
  std::vector<Parameter> parameters = parameters_of(input, output);
  require(input.rank() == 3 || input.rank() == 4, "input must be [D,H,W] or [C,D,H,W], got shape ", input.shape);
  require(output.rank() == input.rank() && (input.rank() == 3 || input.shape[0] == output.shape[0]),
          "output must have the rank and the channels of the input, ", input.shape, ", got shape ", output.shape);
  const bool picks = std::ranges::all_of(config.grid.methods, [](Interpolation each) { return each < linear; }) &&
                     input.dtype == output.dtype && size_of(input.dtype) <= word_size;
  require_type(picks || (is_float(input.dtype) && is_float(output.dtype)),
               "input and output must be floats, or for the nearest methods of one type of up to 32 bits, got ",
               input.dtype, " and ", output.dtype);
  ZoomProblem problem = problem_of(input, output, config.grid);
  return std::make_shared<PlanImpl>("zoom", kernels.isa, std::move(parameters),
                                    picks ? plan_pick(std::move(problem)) : plan_zoom(std::move(problem), kernels));
}

Range values_of(DType labels) {
  require_type(labels == DType::u8 || labels == DType::i16 || labels == DType::u16 || labels == DType::i32,
               "output must be uint8, int16, uint16 or int32, got ", labels);
  const Index count = Index{1} << (8 * size_of(labels));
  return shifted({0, count}, labels == DType::u8 || labels == DType::u16 ? 0 : -count / 2);
}

std::shared_ptr<const PlanImpl> plan(const ZoomLabelsConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  std::vector<Parameter> parameters = parameters_of(config.input, config.output);
  check_float("input", config.input);
  require(config.input.rank() == 4, "input must be [C,D,H,W], got shape ", config.input.shape);
  require(config.output.rank() == 3, "output must be [D,H,W], got shape ", config.output.shape);
  const Index classes = config.input.shape[0];
  require(classes > 0 && classes <= max_zoom_extent, "there must be from 1 to ", max_zoom_extent, " classes, got ",
          classes);
  require(std::ranges::count(config.grid.methods, cubic) == 0, "the methods must be nearest or linear, got cubic");
  require(config.labels.empty() || std::ssize(config.labels) == classes, "there must be a label for each of the ",
          classes, " classes, got ", config.labels.size());
  const Range values = values_of(config.output.dtype);
  std::vector<std::int32_t> labels;
  for (Index each = 0; each < classes; ++each) {
    const Index label = config.labels.empty() ? each : config.labels[each];
    require(label >= values.begin && label < values.end, "label ", label, " does not fit in ", config.output.dtype);
    labels.push_back(static_cast<std::int32_t>(label));
  }
  return std::make_shared<PlanImpl>(
      "zoom_labels", kernels.isa, std::move(parameters),
      plan_zoom_labels(problem_of(config.input, config.output, config.grid), labels, config.regions, kernels));
}

}  // namespace

Zoom::Zoom(const ZoomConfig& config) : Plan(named("zoom", [&] { return plan(config); })) {}

void Zoom::run(const ZoomArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output}, workspace, threads);
}

void Zoom::run(const ZoomArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

ZoomLabels::ZoomLabels(const ZoomLabelsConfig& config) : Plan(named("zoom_labels", [&] { return plan(config); })) {}

void ZoomLabels::run(const ZoomArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output}, workspace, threads);
}

void ZoomLabels::run(const ZoomArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

}  // namespace tilewright
