// Both forms of LayerNorm + QKV. The float one is planned as the int8 one without its scales.
#include "tilewright/swin_ln_qkv.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/swin/routines.h"
#include "ops/layer.h"
#include "ops/product.h"
#include "ops/windows.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = SwinLnQkvQuantConfig;

constexpr std::string_view float_name = "swin_ln_qkv";
constexpr std::string_view int8_name = "swin_ln_qkv_quant";

Config without_scales(const SwinLnQkvConfig& config) {
  return {config.x,     config.gamma, config.beta, config.weight,    config.bias,  {},          {},
          {},           config.q,     config.k,    config.v,         config.heads, config.size, config.window,
          config.shift, config.eps,   config.isa,  config.roll_first};
}

Dims shape_of(const Config& config) {
  const Windows windows = windows_of(config);
  const MapLayout x = checked_map("x", config.x, windows);
  require(x.channels >= 1 && x.channels <= most_int8_depth, "x must have 1 to ", most_int8_depth, " channels, got ",
          x.channels);
  return {x.batch * windows.per_map(), config.heads, windows.tokens(), checked_head_size(x.channels, config.heads)};
}

void check_vector(std::string_view name, const TensorDesc& desc, Index size) {
  check_shape(name, desc, {size});
  check_float(name, desc);
}

void check_constants(const Config& config, bool int8) {
  const Index channels = config.x.shape.back();
  check_vector("gamma", config.gamma, channels);
  check_vector("beta", config.beta, channels);
  check_eps(config.eps);
  check_desc("weight", config.weight);
  const Dims tall{3 * channels, channels};
  const Dims wide{channels, 3 * channels};
  require(config.weight.shape == tall || config.weight.shape == wide, "weight must have shape ", tall, " or ", wide,
          ", got ", config.weight.shape);
  if (!int8) {
    check_float("weight", config.weight);
    if (config.bias) check_vector("bias", *config.bias, 3 * channels);
    return;
  }
  require_type(config.weight.dtype == DType::i8, "weight must be int8, got ", config.weight.dtype);
  if (config.bias) {
    check_shape("bias", *config.bias, {3 * channels});
    require_type(config.bias->dtype == DType::i32, "bias must be int32, got ", config.bias->dtype);
  }
  check_vector("quant_scale", config.quant_scale, channels);
  check_vector("quant_offset", config.quant_offset, channels);
  check_shape("dequant_scale", config.dequant_scale, {3 * channels});
  check_scale_type("dequant_scale", config.dequant_scale);
}

std::shared_ptr<const PlanImpl> plan(std::string_view name, const Config& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const bool int8 = name == int8_name;
  const Dims shape = shape_of(config);
  check_constants(config, int8);
  for (const auto& [parameter, desc] :
       {std::pair{"q", &config.q}, std::pair{"k", &config.k}, std::pair{"v", &config.v}}) {
    check_shape(parameter, *desc, shape);
    check_float(parameter, *desc);
    check_writable(parameter, *desc);
    require_type(desc->dtype == config.q.dtype, "q, k and v must be of one type, got ", config.q.dtype, " and ",
                 desc->dtype);
  }
  const Windows windows = windows_of(config);
  const MapLayout x = checked_map("x", config.x, windows);
  const Parameter dequant_scale{"dequant_scale", config.dequant_scale,
                                config.check_scale_words ? Parameter::scale : Parameter::input};
  const Dims weight_axes = config.weight.shape[0] == x.channels ? Dims{0, 1} : Dims{1, 0};
  const std::vector<Parameter> parameters{{"x", config.x},
                                          {"gamma", config.gamma},
                                          {"beta", config.beta},
                                          weight_parameter("weight", config.weight, weight_axes),
                                          {"bias", config.bias},
                                          int8 ? Parameter{"quant_scale", config.quant_scale} : no_parameter,
                                          int8 ? Parameter{"quant_offset", config.quant_offset} : no_parameter,
                                          int8 ? dequant_scale : no_parameter,
                                          {"q", config.q, Parameter::output},
                                          {"k", config.k, Parameter::output},
                                          {"v", config.v, Parameter::output}};
  const bool on_gpu = int8 && device_of(parameters) == Device::cuda;
  return std::make_shared<PlanImpl>(
      name, kernels.isa, parameters,
      on_gpu ? gpu::plan_ln_qkv(config, windows, x) : plan_ln_qkv(config, windows, x, kernels));
}

}  // namespace

SwinLnQkvQuant::SwinLnQkvQuant(const Config& config)
    : WeightedPlan(named(int8_name, [&] { return plan(int8_name, config); })) {}

Dims SwinLnQkvQuant::output_shape(const Config& config) {
  return named(int8_name, [&] { return shape_of(config); });
}

void SwinLnQkvQuant::run(const SwinLnQkvQuantArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.gamma, args.beta, args.weight, args.bias, args.quant_scale, args.quant_offset,
              args.dequant_scale, args.q, args.k, args.v},
             workspace, threads);
}

void SwinLnQkvQuant::run(const SwinLnQkvQuantArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

SwinLnQkv::SwinLnQkv(const SwinLnQkvConfig& config)
    : WeightedPlan(named(float_name, [&] { return plan(float_name, without_scales(config)); })) {}

Dims SwinLnQkv::output_shape(const SwinLnQkvConfig& config) {
  return named(float_name, [&] { return shape_of(without_scales(config)); });
}

void SwinLnQkv::run(const SwinLnQkvArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.gamma, args.beta, args.weight, args.bias, no_argument, no_argument, no_argument, args.q,
              args.k, args.v},
             workspace, threads);
}

void SwinLnQkv::run(const SwinLnQkvArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
