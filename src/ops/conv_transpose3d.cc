#include "tilewright/conv_transpose3d.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/conv/transposed.h"
#include "cpu/dispatch.h"
#include "ops/conv.h"
#include "ops/volume.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = ConvTranspose3dConfig;

constexpr std::string_view name = "conv_transpose3d";

/// Planning makes one convolution per phase, and there are at most this many phases.
constexpr Index most_phases = 1 << 15;

Dims input_shape_of(const Config& config) {
  const Dims& weight = config.weight.shape;
  check_desc("weight", config.weight);
  require(weight.size() == 5 && std::ranges::min(weight) > 0,
          "weight must have shape (Cin, Cout/groups, kD, kH, kW) with no extent of 0, got ", weight);
  require(config.groups >= 1 && weight[0] % config.groups == 0, "groups must be positive and divide the ", weight[0],
          " input channels, got ", config.groups);
  return input_shape(config.input, config.input_format, weight[0], [&] { return join("a weight of shape ", weight); });
}

Dims shape_of(const Config& config, const Dims& input) {
  check_steps("stride", config.stride, 1);
  check_steps("dilation", config.dilation, 1);
  check_steps("padding", config.padding, 0);
  check_steps("output_padding", config.output_padding, 0);
  const Dims& weight = config.weight.shape;
  Dims output{input[0], weight[1] * config.groups};
  Index phases = 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const int position = static_cast<int>(axis) + 2;
    require(config.output_padding[axis] < std::max(config.stride[axis], config.dilation[axis]),
            "output_padding must be less than the stride or the dilation, got ", dims_of(config.output_padding),
            " with stride ", dims_of(config.stride), " and dilation ", dims_of(config.dilation));
    require(input[position] > 0, "input must have no extent of 0 but the batch, got ", input);
    const Index span = checked_add(checked_mul(input[position] - 1, config.stride[axis]),
                                   checked_mul(weight[position] - 1, config.dilation[axis]));
    output.push_back(checked_add(span, 1 + config.output_padding[axis] - 2 * config.padding[axis]));
    require(output.back() > 0, "padding ", dims_of(config.padding), " leaves no output on axis ", "DHW"[axis],
            " for input ", input, " and a weight of shape ", weight);
    phases *= std::min(weight[position], config.stride[axis]);
  }
  require(phases <= most_phases, "the kernel may have at most ", most_phases,
          " taps within one stride, got a weight of shape ", weight, " with stride ", dims_of(config.stride));
  return output;
}

}  // namespace

Dims detail::output_shape_of(const Config& config) { return shape_of(config, input_shape_of(config)); }

ConvProblem detail::problem_of(const Config& config) {
  const Dims input = input_shape_of(config);
  const Dims output = shape_of(config, input);
  const TensorDesc& weight = config.weight;
  ConvProblem problem = volume_problem({config.input, config.input_format, input},
                                       {config.output, config.output_format, output}, config.activation);
  check_float("weight", weight);
  require(config.algorithm <= ConvAlgorithm::direct, "the algorithm must be automatic or direct");
  problem.algorithm = config.algorithm;
  problem.groups = config.groups;
  problem.group_inputs = weight.shape[0] / config.groups;
  problem.group_outputs = weight.shape[1];
  problem.weight_type = weight.dtype;
  problem.weight = {
      .axes = {axis_of(weight, 1), axis_of(weight, 0), axis_of(weight, 2), axis_of(weight, 3), axis_of(weight, 4)},
      .groups_per_set = config.groups,
      .group_inputs = problem.group_inputs};
  problem.bias = bias_of(config.bias, output[1]);
  problem.scales = config.scaled ? output[1] : 0;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    ConvAxis& along = problem.axes[axis + 1];
    along.kernel = weight.shape[static_cast<int>(axis) + 2];
    along.stride = config.stride[axis];
    along.dilation = along.kernel > 1 ? config.dilation[axis] : 1;
    along.padding = config.padding[axis];
  }
  return problem;
}

namespace {

std::shared_ptr<const PlanImpl> plan(const Config& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const ConvProblem problem = problem_of(config);
  std::vector<Parameter> parameters{{"input", config.input},
                                    weight_parameter("weight", config.weight, {1, 0, 2, 3, 4}),
                                    {"bias", config.bias},
                                    {"output", config.output, Parameter::output}};
  parameters.resize(ConvProblem::scale_operand, no_parameter);
  parameters.insert(parameters.end(), {{"scale", factors_of(problem)}, {"shift", factors_of(problem)}});
  return std::make_shared<PlanImpl>(name, kernels.isa, parameters, plan_conv_transpose3d(problem, kernels));
}

}  // namespace

ConvTranspose3d::ConvTranspose3d(const Config& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims ConvTranspose3d::output_shape(const Config& config) {
  return named(name, [&] { return output_shape_of(config); });
}

void ConvTranspose3d::run(const ConvTranspose3dArgs& args, Workspace workspace, const Threads& threads) const {
  const ConstTensor& none = no_argument;
  impl().run({args.input, args.weight, args.bias, args.output, none, none, none, none, none, args.scale, args.shift},
             workspace, threads);
}

void ConvTranspose3d::run(const ConvTranspose3dArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
