// The operators that work along one axis.
#include "cpu/norm/rows.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "ops/activation.h"
#include "ops/volume.h"
#include "tilewright/channel_norm.h"
#include "tilewright/softmax.h"

namespace tilewright {
namespace {

using namespace detail;
using enum RowsProblem::Function;

std::shared_ptr<const PlanImpl> plan(std::string_view name, RowsProblem problem, Isa isa) {
  return named(name, [&] {
    const Kernels& kernels = kernels_for(isa);
    const TensorDesc& input = problem.input;
    check_desc("input", input);
    check_float("input", input);
    check_shape("output", problem.output, input.shape);
    check_float("output", problem.output);
    check_writable("output", problem.output);
    require(problem.axis >= -input.rank() && problem.axis < input.rank(), "axis ", problem.axis,
            " does not exist in an input of shape ", input.shape);
    if (problem.axis < 0) problem.axis += input.rank();
    check_affine(problem.gamma, problem.beta, problem.eps, input.shape[problem.axis]);
    check_activation(problem.activation);
    return std::make_shared<PlanImpl>(name, kernels.isa,
                                      std::vector<Parameter>{{"input", input, Parameter::read_in_place},
                                                             {"output", problem.output, Parameter::output},
                                                             {"gamma", problem.gamma},
                                                             {"beta", problem.beta}},
                                      plan_rows(problem, kernels));
  });
}

}  // namespace

ChannelNorm::ChannelNorm(const ChannelNormConfig& config)
    : Plan(plan("channel_norm",
                {config.input, config.output, config.axis, config.rms ? rms_norm : layer_norm, config.gamma,
                 config.beta, config.eps, config.activation, config.eps_is_least},
                config.isa)) {}

void ChannelNorm::run(const ChannelNormArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output, args.gamma, args.beta}, workspace, threads);
}

void ChannelNorm::run(const ChannelNormArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

ChannelSoftmax::ChannelSoftmax(const ChannelSoftmaxConfig& config)
    : Plan(plan("softmax", {config.input, config.output, config.axis, softmax}, config.isa)) {}

void ChannelSoftmax::run(const ChannelSoftmaxArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.input, args.output}, workspace, threads);
}

void ChannelSoftmax::run(const ChannelSoftmaxArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
