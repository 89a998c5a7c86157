#include "tilewright/linear.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/linear/linear.h"
#include "ops/activation.h"
#include "ops/layer.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;

Index channels_of(const TensorDesc& x) {
  check_desc("x", x);
  require(x.rank() >= 1, "x must have at least one axis");
  return x.shape.back();
}

LinearProblem problem_of(const LinearConfig& config) {
  return {config.x,
          config.residual,
          config.output,
          nullptr,
          checked_layer("layer", config.layer, channels_of(config.x)),
          config.activation};
}

LinearProblem problem_of(const MlpConfig& config) {
  const SharedLayer first = checked_layer("first", config.first, channels_of(config.x));
  const SharedLayer second = checked_layer("second", config.second, first->outputs());
  check_chained(*first, *second);
  return {config.x, config.residual, config.output, first, second, config.activation};
}

Dims shape_of(const LinearProblem& problem) {
  Dims shape = problem.x.shape;
  shape[shape.size() - 1] = problem.last->outputs();
  return shape;
}

std::shared_ptr<const PlanImpl> plan(std::string_view name, const auto& config) {
  return named(name, [&] {
    const LinearProblem problem = problem_of(config);
    check_float("x", problem.x);
    check_activation(problem.activation);
    if (problem.residual) {
      check_shape("residual", *problem.residual, shape_of(problem));
      check_float("residual", *problem.residual);
    }
    check_shape("output", problem.output, shape_of(problem));
    check_float("output", problem.output);
    check_writable("output", problem.output);
    return std::make_shared<PlanImpl>(name, problem.last->kernels().isa,
                                      std::vector<Parameter>{{"x", problem.x, Parameter::read_in_place},
                                                             {"residual", problem.residual, Parameter::read_in_place},
                                                             {"output", problem.output, Parameter::output}},
                                      plan_linear(problem));
  });
}

}  // namespace

Linear::Linear(const LinearConfig& config) : Plan(plan("linear", config)) {}

Dims Linear::output_shape(const LinearConfig& config) {
  return named("linear", [&] { return shape_of(problem_of(config)); });
}

void Linear::run(const LinearArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.residual, args.output}, workspace, threads);
}

void Linear::run(const LinearArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

Mlp::Mlp(const MlpConfig& config) : Plan(plan("mlp", config)) {}

Dims Mlp::output_shape(const MlpConfig& config) {
  return named("mlp", [&] { return shape_of(problem_of(config)); });
}

void Mlp::run(const LinearArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.residual, args.output}, workspace, threads);
}

void Mlp::run(const LinearArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

}  // namespace tilewright
