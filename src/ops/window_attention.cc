#include "tilewright/window_attention.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/swin/routines.h"
#include "ops/windows.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = WindowAttentionConfig;

constexpr std::string_view name = "window_attention";

Dims shape_of(const Config& config, const Windows& windows) {
  check_desc("q", config.q);
  const Dims& q = config.q.shape;
  require(q.size() == 4 && q[0] % windows.per_map() == 0 && q[1] >= 1 && q[2] == windows.tokens() && q[3] >= 1,
          "q must have shape (B * ", windows.per_map(), ", heads, ", windows.tokens(), ", head size), got ", q);
  return {q[0] / windows.per_map(), windows.tokens_in_map(), checked_mul(q[1], q[3])};
}

std::shared_ptr<const PlanImpl> plan(const Config& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const Windows windows = windows_of(config);
  const Dims shape = shape_of(config, windows);
  const std::vector<Parameter> parameters{{"q", config.q},
                                          {"k", config.k},
                                          {"v", config.v},
                                          {"bias", config.bias},
                                          {"output", config.output, Parameter::output}};
  for (const Parameter& input : std::span(parameters).first(3)) {
    check_shape(input.name, *input.desc, config.q.shape);
    check_float(input.name, *input.desc);
  }
  const AttentionProblem problem =
      checked_attention(windows, config.q.shape[1], config.q.shape[3], config.scale, config.bias);
  const MapLayout output = checked_output_map(config.output, windows, shape[0], shape[2]);
  const std::array qkv{config.q, config.k, config.v};
  return std::make_shared<PlanImpl>(name, kernels.isa, parameters,
                                    device_of(parameters) == Device::cuda
                                        ? gpu::plan_window_attention(problem, qkv, output)
                                        : plan_window_attention(problem, qkv, output, kernels));
}

}  // namespace

WindowAttention::WindowAttention(const Config& config) : Plan(named(name, [&] { return plan(config); })) {}

Dims WindowAttention::output_shape(const Config& config) {
  return named(name, [&] { return shape_of(config, windows_of(config)); });
}

void WindowAttention::run(const WindowAttentionArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.q, args.k, args.v, args.bias, args.output}, workspace, threads);
}

void WindowAttention::run(const WindowAttentionArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
