#include "tilewright/pointwise.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/pointwise.h"
#include "ops/activation.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "pointwise";

/// Counted from the last axis, and 1 before the first.
Index extent_back(const TensorDesc& desc, int back) { return back <= desc.rank() ? desc.shape[desc.rank() - back] : 1; }

Dims shape_of(const PointwiseConfig& config) {
  check_desc("a", config.a);
  check_float("a", config.a);
  if (!config.b) return config.a.shape;
  check_desc("b", *config.b);
  check_float("b", *config.b);
  Dims shape;
  for (int back = std::max(config.a.rank(), config.b->rank()); back > 0; --back) {
    const Index a = extent_back(config.a, back);
    const Index b = extent_back(*config.b, back);
    require(a == b || a == 1 || b == 1, "a and b must broadcast, got shapes ", config.a.shape, " and ",
            config.b->shape);
    shape.push_back(a == 1 ? b : a);
  }
  return shape;
}

std::shared_ptr<const PlanImpl> plan(const PointwiseConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  check_shape("output", config.output, shape_of(config));
  check_float("output", config.output);
  check_writable("output", config.output);
  check_activation(config.activation);
  require(!name_of(config.op).empty(), "unknown operation ", static_cast<int>(config.op));
  PointwiseConfig problem = config;
  problem.a = broadcast("a", config.a, config.output.shape);
  if (config.b) problem.b = broadcast("b", *config.b, config.output.shape);
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"a", config.a, Parameter::read_in_place},
                                                           {"b", config.b, Parameter::read_in_place},
                                                           {"output", config.output, Parameter::output}},
                                    plan_pointwise(problem, kernels));
}

}  // namespace

Pointwise::Pointwise(const PointwiseConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

Dims Pointwise::output_shape(const PointwiseConfig& config) {
  return named(name, [&] { return shape_of(config); });
}

void Pointwise::run(const PointwiseArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.a, args.b, args.output}, workspace, threads);
}

void Pointwise::run(const PointwiseArgs& args, const Threads& threads) const { run(args, {}, threads); }

}  // namespace tilewright
