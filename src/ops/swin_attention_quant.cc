#include "tilewright/swin_attention_quant.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/swin/attention_quant.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = SwinAttentionQuantConfig;
using CheckType = void (*)(std::string_view, const TensorDesc&);

constexpr std::string_view operator_name = "swin_attention_quant";
constexpr Index most_extent = 65536;
static_assert(most_extent <= most_int8_depth);

template <DType dtype>
void check_is(std::string_view name, const TensorDesc& desc) {
  require_type(desc.dtype == dtype, name, " must be ", dtype, ", got ", desc.dtype);
}

/// Returns the view without its leading axis of 1, and with no stride along an axis that is never stepped along.
TensorDesc checked(std::string_view name, const TensorDesc& desc, const Dims& shape, CheckType check_type) {
  check_desc(name, desc);
  const int extra = desc.rank() == shape.size() + 1 && desc.shape[0] == 1 ? 1 : 0;
  require(std::equal(shape.begin(), shape.end(), desc.shape.begin() + extra, desc.shape.end()), name,
          " must have shape ", shape, ", got ", desc.shape);
  check_type(name, desc);
  TensorDesc view(desc.dtype, shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    view.strides[axis] = shape[axis] > 1 && desc.element_count() > 0 ? desc.strides[axis + extra] : 0;
  }
  return view;
}

std::optional<TensorDesc> checked(std::string_view name, const std::optional<TensorDesc>& desc, const Dims& shape,
                                  CheckType check_type) {
  return desc ? std::optional(checked(name, *desc, shape, check_type)) : std::nullopt;
}

std::shared_ptr<const PlanImpl> plan(const Config& config) {
  const Kernels& kernels = kernels_for(config.isa);
  const Dims& shape = config.q.shape;
  require(shape.size() == 4 && std::min(shape[2], shape[3]) >= 1 && std::max(shape[2], shape[3]) <= most_extent,
          "q must have shape (windows, heads, S, H) with S and H from 1 to ", most_extent, ", got ", shape);
  const Index tokens = shape[2];
  const Config problem{.q = checked("q", config.q, shape, check_is<DType::i8>),
                       .k = checked("k", config.k, shape, check_is<DType::i8>),
                       .v = checked("v", config.v, shape, check_is<DType::i8>),
                       .score_bias = checked("score_bias", config.score_bias, {tokens}, check_is<DType::i32>),
                       .score_scale = checked("score_scale", config.score_scale, {tokens}, check_scale_type),
                       .mask = checked("mask", config.mask, {shape[1], tokens, tokens}, check_float),
                       .quant_scale = checked("quant_scale", config.quant_scale, {tokens}, check_float),
                       .quant_offset = checked("quant_offset", config.quant_offset, {tokens}, check_float),
                       .output_bias = checked("output_bias", config.output_bias, {shape[3]}, check_is<DType::i32>),
                       .output_scale = checked("output_scale", config.output_scale, {shape[3]}, check_scale_type),
                       .output = checked("output", config.output, shape, check_float)};
  check_writable("output", config.output);
  const Parameter::Role words = config.check_scale_words ? Parameter::scale : Parameter::input;
  return std::make_shared<PlanImpl>(operator_name, kernels.isa,
                                    std::vector<Parameter>{{"q", config.q},
                                                           {"k", config.k},
                                                           {"v", config.v},
                                                           {"score_bias", config.score_bias},
                                                           {"score_scale", config.score_scale, words},
                                                           {"mask", config.mask},
                                                           {"quant_scale", config.quant_scale},
                                                           {"quant_offset", config.quant_offset},
                                                           {"output_bias", config.output_bias},
                                                           {"output_scale", config.output_scale, words},
                                                           {"output", config.output, Parameter::output}},
                                    plan_attention_quant(problem, kernels));
}

}  // namespace

SwinAttentionQuant::SwinAttentionQuant(const Config& config)
    : Plan(named(operator_name, [&] { return plan(config); })) {}

void SwinAttentionQuant::run(const SwinAttentionQuantArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.q, args.k, args.v, args.score_bias, args.score_scale, args.mask, args.quant_scale, args.quant_offset,
              args.output_bias, args.output_scale, args.output},
             workspace, threads);
}

void SwinAttentionQuant::run(const SwinAttentionQuantArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
