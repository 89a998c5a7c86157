#include "tilewright/conv2d.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/conv/algorithms.h"
#include "cpu/conv/transposed.h"
#include "cpu/dispatch.h"
#include "ops/conv.h"
#include "ops/volume.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "conv2d";
constexpr std::string_view transposed_name = "conv_transpose2d";
constexpr int rank = 4;

TensorDesc deepened(std::string_view tensor, const TensorDesc& desc) {
  check_desc(tensor, desc);
  require(desc.rank() == rank, tensor, " must have 4 axes, got shape ", desc.shape);
  return as_volume(desc);
}

/// All but the output and the residual.
template <class Deep, class Flat>
Deep common_of(const Flat& config) {
  return {.input = deepened("input", config.input),
          .weight = deepened("weight", config.weight),
          .bias = config.bias,
          .stride = per_axis("stride", config.stride, 2, 1),
          .dilation = per_axis("dilation", config.dilation, 2, 1),
          .groups = config.groups};
}

Conv3dConfig deepened(const Conv2dConfig& config) {
  auto deep = common_of<Conv3dConfig>(config);
  deep.padding = {per_axis("padding", config.padding, 2, 0),
                  per_axis("padding_after", config.padding_after.value_or(config.padding), 2, 0)};
  deep.padding_mode.fill(config.padding_mode);
  if (config.residual) deep.residual = deepened("residual", *config.residual);
  return deep;
}

ConvTranspose3dConfig deepened(const ConvTranspose2dConfig& config) {
  auto deep = common_of<ConvTranspose3dConfig>(config);
  deep.padding = per_axis("padding", config.padding, 2, 0);
  deep.output_padding = per_axis("output_padding", config.output_padding, 2, 0);
  return deep;
}

template <class Flat>
Dims shape_of(const Flat& config) {
  return with_rank(output_shape_of(deepened(config)), rank);
}

template <class Flat>
ConvProblem flat_problem_of(const Flat& config) {
  check_shape("output", config.output, shape_of(config));
  auto deep = deepened(config);
  deep.output = as_volume(config.output);
  deep.activation = config.activation;
  deep.algorithm = config.algorithm;
  return problem_of(deep);
}

std::shared_ptr<const PlanImpl> plan(const Conv2dConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const ConvProblem problem = flat_problem_of(config);
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"input", config.input},
                                                           weight_parameter("weight", config.weight, {0, 1, 2, 3}),
                                                           {"bias", config.bias},
                                                           {"output", config.output, Parameter::output},
                                                           {"residual", config.residual, Parameter::read_in_place}},
                                    plan_conv3d(problem, kernels));
}

std::shared_ptr<const PlanImpl> plan(const ConvTranspose2dConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const ConvProblem problem = flat_problem_of(config);
  return std::make_shared<PlanImpl>(transposed_name, kernels.isa,
                                    std::vector<Parameter>{{"input", config.input},
                                                           weight_parameter("weight", config.weight, {1, 0, 2, 3}),
                                                           {"bias", config.bias},
                                                           {"output", config.output, Parameter::output}},
                                    plan_conv_transpose3d(problem, kernels));
}

}  // namespace

Conv2d::Conv2d(const Conv2dConfig& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims Conv2d::output_shape(const Conv2dConfig& config) {
  return named(name, [&] { return shape_of(config); });
}

void Conv2d::run(const Conv2dArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.weight, args.bias, args.output, args.residual}, workspace, threads);
}

void Conv2d::run(const Conv2dArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

ConvTranspose2d::ConvTranspose2d(const ConvTranspose2dConfig& config)
    : WeightedPlan(named(transposed_name, [&] { return plan(config); })) {}

Dims ConvTranspose2d::output_shape(const ConvTranspose2dConfig& config) {
  return named(transposed_name, [&] { return shape_of(config); });
}

void ConvTranspose2d::run(const ConvTranspose2dArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.weight, args.bias, args.output}, workspace, threads);
}

void ConvTranspose2d::run(const ConvTranspose2dArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
