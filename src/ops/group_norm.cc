#include "tilewright/group_norm.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/norm/group_norm.h"
#include "ops/volume.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "group_norm";

Dims shape_of(const GroupNormConfig& config) {
  check_format("input_format", config.input_format, Format::NDC1HWC0);
  check_format("output_format", config.output_format, Format::NDC1HWC0);
  if (config.shape) return *config.shape;
  if (!is_blocked(config.input_format)) return logical_shape(config.input_format, config.input.shape);
  return logical_shape(config.output_format, config.output.shape);
}

std::shared_ptr<const PlanImpl> plan(const GroupNormConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const Dims shape = shape_of(config);
  GroupNormProblem problem{.input = volume_layout("input", {config.input, config.input_format, shape}),
                           .output = volume_layout("output", {config.output, config.output_format, shape})};
  check_writable("output", config.output);
  problem.extents = {shape[0], shape[2], shape[3], shape[4]};
  problem.channels = shape[1];
  problem.norm = checked_norm(config.norm, shape);
  if (config.residual) problem.residual = volume_layout("residual", {*config.residual, config.output_format, shape});
  const Parameter::Role input_role =
      config.input_format == config.output_format ? Parameter::read_in_place : Parameter::input;
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"input", config.input, input_role},
                                                           {"output", config.output, Parameter::output},
                                                           {"residual", config.residual, Parameter::read_in_place},
                                                           {"statistics", config.norm.statistics},
                                                           {"gamma", config.norm.gamma},
                                                           {"beta", config.norm.beta}},
                                    plan_group_norm(problem, kernels));
}

}  // namespace

GroupNorm::GroupNorm(const GroupNormConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

void GroupNorm::run(const GroupNormArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output, args.residual, args.norm.statistics, args.norm.gamma, args.norm.beta}, workspace,
             threads);
}

void GroupNorm::run(const GroupNormArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
