#include "tilewright/accumulate.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/scan/routines.h"
#include "ops/plan_impl.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "accumulate";

std::shared_ptr<const PlanImpl> plan(const AccumulateConfig& config) {
  const Kernels& kernels = kernels_for(config.isa);
  check_desc("patch", config.patch);
  check_float("patch", config.patch);
  check_desc("weights", config.weights);
  check_float("weights", config.weights);
  check_shape("sums", config.sums, config.patch.shape);
  require_type(config.sums.dtype == DType::f32, "sums must be float32, got ", config.sums.dtype);
  check_writable("sums", config.sums);
  AccumulateConfig problem = config;
  problem.weights = broadcast("weights", config.weights, config.patch.shape);
  return std::make_shared<PlanImpl>(
      name, kernels.isa,
      std::vector<Parameter>{
          {"patch", config.patch}, {"weights", config.weights}, {"sums", config.sums, Parameter::output}},
      plan_accumulate(problem, kernels));
}

}  // namespace

Accumulate::Accumulate(const AccumulateConfig& config) : Plan(named(name, [&] { return plan(config); })) {}

void Accumulate::run(const AccumulateArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.patch, args.weights, args.sums}, workspace, threads);
}

void Accumulate::run(const AccumulateArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
