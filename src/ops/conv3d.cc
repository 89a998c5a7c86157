#include "tilewright/conv3d.h"

#include <utility>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/conv/algorithms.h"
#include "cpu/dispatch.h"
#include "ops/conv.h"
#include "ops/volume.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "conv3d";

/// The logical shapes.
struct Shapes {
  Dims input;
  Dims weight;
  Dims output;
};

Dims weight_shape_of(const Conv3dConfig& config) {
  check_desc("weight", config.weight);
  check_format("weight_format", config.weight_format, Format::FRACTAL_Z_3D);
  const Dims shape = config.weight_shape
                         ? *config.weight_shape
                         : named("weight", [&] { return logical_shape(config.weight_format, config.weight.shape); });
  require(shape.size() == 5 && std::ranges::min(shape) > 0,
          "weight must have a logical shape (Cout, Cin/groups, kD, kH, kW) with no extent of 0, got ", shape);
  check_desc("weight", TensorDesc(DType::f32, shape));
  require(config.groups >= 1 && shape[0] % config.groups == 0, "groups must be positive and divide the ", shape[0],
          " output channels, got ", config.groups);
  return shape;
}

Dims input_shape_of(const Conv3dConfig& config, const Dims& weight) {
  return input_shape(config.input, config.input_format, config.groups * weight[1],
                     [&] { return join("a weight of shape ", weight, " and groups = ", config.groups); });
}

Shapes shapes_of(const Conv3dConfig& config) {
  check_steps("stride", config.stride, 1);
  check_steps("dilation", config.dilation, 1);
  check_steps("padding", config.padding.before, 0);
  check_steps("padding", config.padding.after, 0);
  check_steps("upsample", config.upsample, 1);
  const Dims weight = weight_shape_of(config);
  const Dims input = input_shape_of(config, weight);
  Dims output{input[0], weight[0]};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const int position = static_cast<int>(axis) + 2;
    const Index repeated = checked_mul(input[position], config.upsample[axis]);
    require(repeated <= max_elements, "upsample ", dims_of(config.upsample), " is too large for input ", input);
    check_padding(config.padding_mode[axis], config.padding.before[axis], config.padding.after[axis], repeated);
    const Index padded = repeated + config.padding.before[axis] + config.padding.after[axis];
    require(padded > 0 && weight[position] - 1 <= (padded - 1) / config.dilation[axis],
            "the kernel of a weight of shape ", weight, " with dilation ", dims_of(config.dilation),
            " must fit in the padded input, got an extent of ", padded, " on axis ", "DHW"[axis], " of input ", input);
    output.push_back((padded - 1 - (weight[position] - 1) * config.dilation[axis]) / config.stride[axis] + 1);
  }
  return {input, weight, output};
}

}  // namespace

Dims detail::output_shape_of(const Conv3dConfig& config) { return shapes_of(config).output; }

ConvProblem detail::problem_of(const Conv3dConfig& config) {
  const Shapes shapes = shapes_of(config);
  ConvProblem problem = volume_problem({config.input, config.input_format, shapes.input},
                                       {config.output, config.output_format, shapes.output}, config.activation);
  problem.groups = config.groups;
  problem.group_inputs = shapes.weight[1];
  problem.group_outputs = shapes.weight[0] / config.groups;
  problem.weight_type = config.weight.dtype;
  problem.weight = layout_of("weight", config.weight, config.weight_format, shapes.weight, config.groups);
  check_float("weight", config.weight);
  problem.bias = bias_of(config.bias, shapes.weight[0]);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    ConvAxis& along = problem.axes[axis + 1];
    along.kernel = shapes.weight[static_cast<int>(axis) + 2];
    along.stride = config.stride[axis];
    along.dilation = along.kernel > 1 ? config.dilation[axis] : 1;
    along.padding = config.padding.before[axis];
    AxisSource& source = problem.sources[axis + 1];
    source = {along.input, config.upsample[axis]};
    along.input *= source.repeat;
    const Index added = along.padding + config.padding.after[axis];
    if (config.padding_mode[axis] == PadMode::constant || added == 0) continue;
    source.mode = config.padding_mode[axis];
    source.before = std::exchange(along.padding, 0);
    along.input += added;
  }

  if (config.residual)
    problem.residual = volume_layout("residual", {*config.residual, config.output_format, shapes.output});
  if (config.input_norm) problem.input_norm = checked_norm(*config.input_norm, shapes.input);
  if (config.statistics) {
    check_statistics("statistics", *config.statistics, shapes.output);
    check_writable("statistics", *config.statistics);
    problem.statistics = config.statistics;
  }
  require(config.algorithm <= ConvAlgorithm::winograd, "unknown algorithm ", static_cast<int>(config.algorithm));
  require(config.algorithm != ConvAlgorithm::winograd || suits_winograd(problem),
          "the winograd algorithm needs at most 8 taps on each axis, and in the plane a stride of at most 4 and a "
          "dilation of at most 64, got a weight of shape ",
          shapes.weight, ", stride ", dims_of(config.stride), " and dilation ", dims_of(config.dilation));
  problem.algorithm = config.algorithm;
  require(config.packing_share >= 0 && config.packing_share <= 1, "packing_share must be from 0 to 1, got ",
          config.packing_share);
  problem.packing_share = config.packing_share;
  problem.packs_for_size = config.packs_for_size;
  problem.scales = config.scaled ? problem.outputs() : 0;
  require(config.input.device == Device::cpu || (problem.has_plain_sources() && !config.scaled),
          "on a GPU there is no upsample, no scale, and no padding but zeros");
  return problem;
}

namespace {

Parameter weight_of(const Conv3dConfig& config) {
  const Format format = config.weight_format;
  if (is_blocked(format))
    return weight_parameter("weight", config.weight, format, weight_shape_of(config), config.groups);
  return weight_parameter("weight", config.weight, format == Format::NDHWC ? Dims{0, 4, 1, 2, 3} : Dims{0, 1, 2, 3, 4});
}

std::shared_ptr<const PlanImpl> plan(const Conv3dConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const Norm norm = config.input_norm.value_or(Norm());
  const ConvProblem problem = problem_of(config);
  const std::vector<Parameter> parameters{{"input", config.input},
                                          weight_of(config),
                                          {"bias", config.bias},
                                          {"output", config.output, Parameter::output},
                                          {"residual", config.residual, Parameter::read_in_place},
                                          {"statistics", config.statistics, Parameter::output},
                                          {"input_norm.statistics", norm.statistics},
                                          {"input_norm.gamma", norm.gamma},
                                          {"input_norm.beta", norm.beta},
                                          {"scale", factors_of(problem)},
                                          {"shift", factors_of(problem)}};
  return std::make_shared<PlanImpl>(
      name, kernels.isa, parameters,
      device_of(parameters) == Device::cuda ? gpu::plan_conv3d(problem, config.tf32) : plan_conv3d(problem, kernels));
}

std::array<Argument, 11> arguments_of(const Conv3dArgs& args) {
  return {args.input,
          args.weight,
          args.bias,
          args.output,
          args.residual,
          args.statistics,
          args.input_norm.statistics,
          args.input_norm.gamma,
          args.input_norm.beta,
          args.scale,
          args.shift};
}

void check_tile(const ConvProblem& problem, const Conv3dTile& tile) {
  require(!problem.statistics, "a plan that writes statistics cannot run a tile");
  require(!tile.accumulate ||
              (!problem.residual && problem.scales == 0 && problem.activation.kind == Activation::Kind::none),
          "a tile cannot accumulate when the plan has a residual, a scale or an activation");
  const Index batch = problem.axes[batch_axis].output;
  require(tile.batch >= 0 && tile.batch < batch, "the tile's batch item must be from 0 to below ", batch, ", got ",
          tile.batch);
  const auto check = [](std::string_view part, Range range, Index extent) {
    require(0 <= range.begin && range.begin <= range.end && range.end <= extent, "the tile's ", part,
            " must lie within 0 to ", extent, ", got ", range.begin, " to ", range.end);
  };
  check("channels", tile.channels, problem.outputs());
  check("depth", tile.depth, problem.axes[depth_axis].output);
  check("plane", tile.plane, problem.axes[height_axis].output * problem.axes[width_axis].output);
}

/// The bytes of the output between the lowest and the highest that a tile writes.
Range bytes_of(const ConvProblem& problem, const Conv3dTile& tile) {
  if (tile.channels.size() == 0 || tile.depth.size() == 0 || tile.plane.size() == 0) return {};
  Range span{0, 1};
  const auto add = [&](const Axis& axis, Range range) {
    Range reach{axis.offset(range.begin), axis.offset(range.begin)};
    axis.for_each_run(range, [&](Index, const Run& run) {
      const Index last = run.offset + (run.length - 1) * run.stride;
      reach = {std::min({reach.begin, run.offset, last}), std::max({reach.end, run.offset, last})};
    });
    span = {span.begin + reach.begin, span.end + reach.end};
  };
  const auto along = [&](SlidingAxis axis) { return Axis(problem.axes[axis].output, problem.output.strides[axis]); };
  Axis plane = along(width_axis);
  plane.nest_in(along(height_axis).inner());
  const bool last = tile.channels.end == problem.outputs();
  add(along(batch_axis), {tile.batch, tile.batch + 1});
  add(problem.output.channels, {tile.channels.begin, last ? problem.output.channels.extent() : tile.channels.end});
  add(along(depth_axis), tile.depth);
  add(plane, tile.plane);
  return {span.begin * size_of(problem.output.dtype), span.end * size_of(problem.output.dtype)};
}

}  // namespace

Padding3 Padding3::same(const Size3& kernel, const Size3& dilation) {
  return named(name, [&] {
    check_steps("the kernel", kernel, 1);
    check_steps("dilation", dilation, 1);
    Padding3 padding;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const Index total = checked_mul(kernel[axis] - 1, dilation[axis]);
      padding.before[axis] = total / 2;
      padding.after[axis] = total - total / 2;
    }
    return padding;
  });
}

Conv3d::Conv3d(const Conv3dConfig& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims Conv3d::output_shape(const Conv3dConfig& config) {
  return named(name, [&] { return output_shape_of(config); });
}

void Conv3d::run(const Conv3dArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run(arguments_of(args), workspace, threads);
}

void Conv3d::run(const Conv3dArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

void Conv3d::run_tile(const Conv3dArgs& args, const Conv3dTile& tile, Workspace workspace) const {
  named(name, [&] {
    require(device() == Device::cpu, "a plan on the GPU cannot run a tile");
    const auto& routine = static_cast<const ConvRoutine&>(impl().routine());
    check_tile(routine.problem(), tile);
    const Operands operands = impl().check(arguments_of(args), workspace, bytes_of(routine.problem(), tile));
    routine.run_tile(operands, tile, workspace);
  });
}

void Conv3d::run_tile(const Conv3dArgs& args, const Conv3dTile& tile) const {
  const BorrowedWorkspace own(workspace(Threads(1)).most);
  run_tile(args, tile, own.get());
}

}  // namespace tilewright
