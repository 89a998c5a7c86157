#include "tilewright/swin_ln_qkv_quant.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/swin_ln_qkv_quant.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = SwinLnQkvQuantConfig;

constexpr std::string_view name = "swin_ln_qkv_quant";

Dims dims_of(const Size2& size) { return {size[0], size[1]}; }

Dims shape_of(const Config& config) {
  const Dims& x = config.x.shape;
  const Size2& size = config.size;
  const Size2& window = config.window;
  check_desc("x", config.x);
  require(x.size() == 3 || x.size() == 4, "x must have shape (B, height*width, H) or (B, height, width, H), got ", x);
  require(size[0] >= 1 && size[1] >= 1, "size must be positive, got ", dims_of(size));
  require(x.size() == 4 ? x[1] == size[0] && x[2] == size[1] : x[1] % size[0] == 0 && x[1] / size[0] == size[1],
          "x must hold a map of size ", dims_of(size), ", got shape ", x);
  require(window[0] >= 1 && window[1] >= 1 && size[0] % window[0] == 0 && size[1] % window[1] == 0,
          "window must be positive and divide the size ", dims_of(size), ", got ", dims_of(window));
  require(x.back() >= 1 && x.back() <= most_int8_depth, "x must have 1 to ", most_int8_depth, " channels, got ",
          x.back());
  require(config.heads >= 1 && x.back() % config.heads == 0, "heads must be positive and divide the ", x.back(),
          " channels, got ", config.heads);
  return {x[0] * (size[0] / window[0]) * (size[1] / window[1]), config.heads, window[0] * window[1],
          x.back() / config.heads};
}

void check_constants(const Config& config) {
  const Index channels = config.x.shape.back();
  for (const auto& [parameter, desc] :
       {std::pair{"gamma", &config.gamma}, std::pair{"beta", &config.beta},
        std::pair{"quant_scale", &config.quant_scale}, std::pair{"quant_offset", &config.quant_offset}}) {
    check_shape(parameter, *desc, {channels});
    check_float(parameter, *desc);
  }
  check_desc("weight", config.weight);
  const Dims tall{3 * channels, channels};
  const Dims wide{channels, 3 * channels};
  require(config.weight.shape == tall || config.weight.shape == wide, "weight must have shape ", tall, " or ", wide,
          ", got ", config.weight.shape);
  require_type(config.weight.dtype == DType::i8, "weight must be int8, got ", config.weight.dtype);
  if (config.bias) {
    check_shape("bias", *config.bias, {3 * channels});
    require_type(config.bias->dtype == DType::i32, "bias must be int32, got ", config.bias->dtype);
  }
  check_shape("dequant_scale", config.dequant_scale, {3 * channels});
  check_scale_type("dequant_scale", config.dequant_scale);
}

std::shared_ptr<const PlanImpl> plan(const Config& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const Dims shape = shape_of(config);
  check_float("x", config.x);
  check_constants(config);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    require(config.shift[axis] >= 0 && config.shift[axis] < config.size[axis],
            "shift must be from 0 to less than the size ", dims_of(config.size), ", got ", dims_of(config.shift));
  }
  require(config.eps >= 0 && std::isfinite(static_cast<float>(config.eps)), "eps must be finite and not negative, got ",
          config.eps);
  for (const auto& [parameter, desc] :
       {std::pair{"q", &config.q}, std::pair{"k", &config.k}, std::pair{"v", &config.v}}) {
    check_shape(parameter, *desc, shape);
    check_float(parameter, *desc);
    check_writable(parameter, *desc);
    require_type(desc->dtype == config.q.dtype, "q, k and v must be of one type, got ", config.q.dtype, " and ",
                 desc->dtype);
  }
  return std::make_shared<PlanImpl>(name, kernels.isa,
                                    std::vector<Parameter>{{"x", config.x},
                                                           {"gamma", config.gamma},
                                                           {"beta", config.beta},
                                                           {"weight", config.weight, Parameter::weight},
                                                           {"bias", config.bias},
                                                           {"quant_scale", config.quant_scale},
                                                           {"quant_offset", config.quant_offset},
                                                           {"dequant_scale", config.dequant_scale},
                                                           {"q", config.q, Parameter::output},
                                                           {"k", config.k, Parameter::output},
                                                           {"v", config.v, Parameter::output}},
                                    plan_swin_ln_qkv_quant(config, kernels));
}

}  // namespace

SwinLnQkvQuant::SwinLnQkvQuant(const Config& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims SwinLnQkvQuant::output_shape(const Config& config) {
  return named(name, [&] { return shape_of(config); });
}

void SwinLnQkvQuant::run(const SwinLnQkvQuantArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.x, args.gamma, args.beta, args.weight, args.bias, args.quant_scale, args.quant_offset,
              args.dequant_scale, args.q, args.k, args.v},
             workspace, threads);
}

void SwinLnQkvQuant::run(const SwinLnQkvQuantArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
