#include "tilewright/conv3d.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/conv/conv3d.h"
#include "cpu/dispatch.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "conv3d";

/// The most for a stride, a dilation or a padding. Products of one with an extent of a box then fit in 64 bits.
constexpr Index most_step = Index{1} << 40;

Dims dims_of(const Size3& size) { return {size[0], size[1], size[2]}; }

void check_steps(std::string_view parameter, const Size3& values, Index least) {
  for (const Index value : values) {
    require(value >= least && value <= most_step, parameter, " must be from ", least, " to 2^40, got ",
            dims_of(values));
  }
}

void check_format(std::string_view parameter, Format format, Format blocked) {
  require(format == Format::NCDHW || format == Format::NDHWC || format == blocked, parameter,
          " must be NCDHW, NDHWC or ", name_of(blocked), ", got ", name_of(format));
}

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
  check_desc("input", config.input);
  check_format("input_format", config.input_format, Format::NDC1HWC0);
  const Dims& stored = config.input.shape;
  const Index channels = config.groups * weight[1];
  if (config.input_format == Format::NDC1HWC0) {
    require(stored.size() == 6, "input: NDC1HWC0 needs rank 6, got shape ", stored);
    return {stored[0], channels, stored[1], stored[3], stored[4]};
  }
  const Dims shape = named("input", [&] { return logical_shape(config.input_format, stored); });
  require(shape[1] == channels, "input must have ", channels, " channels for a weight of shape ", weight,
          " and groups = ", config.groups, ", got ", shape[1], " in ", name_of(config.input_format), " shape ", stored);
  return shape;
}

Shapes shapes_of(const Conv3dConfig& config) {
  check_steps("stride", config.stride, 1);
  check_steps("dilation", config.dilation, 1);
  check_steps("padding", config.padding.before, 0);
  check_steps("padding", config.padding.after, 0);
  const Dims weight = weight_shape_of(config);
  const Dims input = input_shape_of(config, weight);
  Dims output{input[0], weight[0]};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const int position = static_cast<int>(axis) + 2;
    const Index padded = input[position] + config.padding.before[axis] + config.padding.after[axis];
    require(padded > 0 && weight[position] - 1 <= (padded - 1) / config.dilation[axis],
            "the kernel of a weight of shape ", weight, " with dilation ", dims_of(config.dilation),
            " must fit in the padded input, got an extent of ", padded, " on axis ", "DHW"[axis], " of input ", input);
    output.push_back((padded - 1 - (weight[position] - 1) * config.dilation[axis]) / config.stride[axis] + 1);
  }
  return {input, weight, output};
}

ConvProblem problem_of(const Conv3dConfig& config) {
  const Shapes shapes = shapes_of(config);
  check_format("output_format", config.output_format, Format::NDC1HWC0);
  require(config.algorithm <= ConvAlgorithm::direct, "unknown algorithm ", static_cast<int>(config.algorithm));
  const Layout input = layout_of("input", config.input, config.input_format, shapes.input).axes;
  const Layout output = layout_of("output", config.output, config.output_format, shapes.output).axes;
  ConvProblem problem{.groups = config.groups,
                      .group_inputs = shapes.weight[1],
                      .group_outputs = shapes.weight[0] / config.groups,
                      .input_type = config.input.dtype,
                      .weight_type = config.weight.dtype,
                      .output_type = config.output.dtype,
                      .input_channels = input[1],
                      .output_channels = output[1],
                      .weight = layout_of("weight", config.weight, config.weight_format, shapes.weight, config.groups),
                      .bias = config.bias,
                      .algorithm = config.algorithm};
  check_float("input", config.input);
  check_float("weight", config.weight);
  check_float("output", config.output);
  check_writable("output", config.output);
  if (config.bias) {
    check_shape("bias", *config.bias, {shapes.weight[0]});
    check_float("bias", *config.bias);
  }
  for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
    const std::size_t logical = axis == batch_axis ? 0 : axis + 1;
    ConvAxis& along = problem.axes[axis];
    along.input = input[logical].extent();
    along.output = output[logical].extent();
    along.input_stride = input[logical].inner().stride;
    along.output_stride = output[logical].inner().stride;
    if (axis == batch_axis) continue;
    along.kernel = shapes.weight[static_cast<int>(logical)];
    along.stride = config.stride[axis - 1];
    along.dilation = along.kernel > 1 ? config.dilation[axis - 1] : 1;
    along.padding = config.padding.before[axis - 1];
  }
  return problem;
}

std::shared_ptr<const PlanImpl> plan(const Conv3dConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"input", config.input},
                                                           {"weight", config.weight, Parameter::weight},
                                                           {"bias", config.bias},
                                                           {"output", config.output, Parameter::output}},
                                    plan_conv3d(problem_of(config), kernels));
}

void check_tile(const ConvProblem& problem, const Conv3dTile& tile) {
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
  const auto along = [&](SlidingAxis axis) {
    return Axis(problem.axes[axis].output, problem.axes[axis].output_stride);
  };
  Axis plane = along(width_axis);
  plane.nest_in(along(height_axis).inner());
  const bool last = tile.channels.end == problem.outputs();
  add(along(batch_axis), {tile.batch, tile.batch + 1});
  add(problem.output_channels, {tile.channels.begin, last ? problem.output_channels.extent() : tile.channels.end});
  add(along(depth_axis), tile.depth);
  add(plane, tile.plane);
  return {span.begin * size_of(problem.output_type), span.end * size_of(problem.output_type)};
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
  return named(name, [&] { return shapes_of(config).output; });
}

void Conv3d::run(const Conv3dArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.weight, args.bias, args.output}, workspace, threads);
}

void Conv3d::run(const Conv3dArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

void Conv3d::run_tile(const Conv3dArgs& args, const Conv3dTile& tile, Workspace workspace) const {
  named(name, [&] {
    const auto& routine = static_cast<const ConvRoutine&>(impl().routine());
    check_tile(routine.problem(), tile);
    const Operands operands =
        impl().check({args.input, args.weight, args.bias, args.output}, workspace, bytes_of(routine.problem(), tile));
    routine.run_tile(operands, tile, workspace);
  });
}

void Conv3d::run_tile(const Conv3dArgs& args, const Conv3dTile& tile) const {
  const BorrowedWorkspace own(workspace(Threads(1)).most);
  run_tile(args, tile, own.get());
}

}  // namespace tilewright
