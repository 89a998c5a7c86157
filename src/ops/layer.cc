#include "ops/layer.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "ops/product.h"

namespace tilewright {
namespace detail {

void check_eps(double eps) {
  require(eps >= 0 && std::isfinite(static_cast<float>(eps)), "eps must be finite and not negative, got ", eps);
}

void check_given(std::string_view name, const ConstTensor& tensor, const Dims& shape) {
  require(is_given(tensor), name, " is missing");
  check_shape(name, tensor.desc(), shape);
  require(tensor.desc().device == Device::cpu, name, " must be on the CPU, got ", tensor.desc());
  if (tensor.desc().element_count() > 0) check_address(name, tensor);
}

void check_layer_norm(const LayerNorm& norm, Index channels) {
  if (!is_given(norm.gamma) && !is_given(norm.beta)) return;
  for (const auto& [name, tensor] : {std::pair{"gamma", &norm.gamma}, std::pair{"beta", &norm.beta}}) {
    check_given(name, *tensor, {channels});
    check_float(name, tensor->desc());
  }
  check_eps(norm.eps);
}

SharedLayer checked_layer(std::string_view name, const Layer& layer, Index inputs) {
  require(layer.packed() != nullptr, name, " is missing");
  require(layer.inputs() == inputs, name, " must take ", inputs, " channels, but takes ", layer.inputs());
  return layer.packed();
}

void check_same_isa(const PackedLayer& one, const PackedLayer& other) {
  require(one.kernels().isa == other.kernels().isa, "the layers must be packed for one instruction set, got ",
          name_of(one.kernels().isa), " and ", name_of(other.kernels().isa));
}

void check_chained(const PackedLayer& first, const PackedLayer& second) {
  check_same_isa(first, second);
  require(!second.has_norm(), "second must have no LayerNorm");
  require_type(first.is_int8() || !second.is_int8(), "second may be int8 only if first is, but that is ",
               first.dtype());
}

namespace {

void check_scales(const Kernels& kernels, const LayerTensors& tensors, Index inputs, Index outputs) {
  require(inputs <= most_int8_depth, "an int8 weight must have at most ", most_int8_depth, " columns, got ", inputs);
  require(is_given(tensors.quant_scale) && is_given(tensors.quant_offset) && is_given(tensors.dequant_scale),
          "an int8 weight needs quant_scale, quant_offset and dequant_scale; is the model calibrated?");
  check_given("quant_scale", tensors.quant_scale, {inputs});
  check_float("quant_scale", tensors.quant_scale.desc());
  check_given("quant_offset", tensors.quant_offset, {inputs});
  check_float("quant_offset", tensors.quant_offset.desc());
  check_given("dequant_scale", tensors.dequant_scale, {outputs});
  check_scale_type("dequant_scale", tensors.dequant_scale.desc());
  check_scale_words("dequant_scale", tensors.dequant_scale);
  for (const auto& [name, tensor] :
       {std::pair{"quant_scale", &tensors.quant_scale}, std::pair{"quant_offset", &tensors.quant_offset},
        std::pair{"dequant_scale", &tensors.dequant_scale}}) {
    check_calibrated(name, tensor->desc().shape[0], ColumnReader(kernels, tensor->desc()),
                     static_cast<const std::byte*>(tensor->data()), tensor != &tensors.quant_offset);
  }
}

SharedLayer pack(const LayerTensors& tensors, const Threads& threads) {
  const Kernels& kernels = kernels_for(tensors.isa);
  const TensorDesc& weight = tensors.weight.desc();
  require(weight.rank() == 2 && weight.shape[0] >= 1 && weight.shape[1] >= 1,
          "weight must have shape (N, K) and not be empty, got ", weight.shape);
  check_given("weight", tensors.weight, weight.shape);
  const bool int8 = weight.dtype == DType::i8;
  require_type(int8 || is_float(weight.dtype), "weight must be of a float type or int8, got ", weight.dtype);
  if (is_given(tensors.bias)) {
    check_given("bias", tensors.bias, {weight.shape[0]});
    const DType dtype = tensors.bias.desc().dtype;
    require_type(int8 ? dtype == DType::i32 : is_float(dtype), "bias must be ", int8 ? "int32" : "of a float type",
                 " for a weight of ", weight.dtype, ", got ", dtype);
  }
  check_layer_norm(tensors.norm, weight.shape[1]);
  if (int8) {
    check_scales(kernels, tensors, weight.shape[1], weight.shape[0]);
  } else {
    require_type(!is_given(tensors.quant_scale) && !is_given(tensors.quant_offset) && !is_given(tensors.dequant_scale),
                 "scales go only with an int8 weight, got ", weight.dtype);
  }
  return std::make_shared<PackedLayer>(kernels, tensors, threads);
}

const PackedLayer& present(const SharedLayer& layer) {
  require(layer != nullptr, "Layer: this one is empty");
  return *layer;
}

}  // namespace
}  // namespace detail

Layer::Layer(const LayerTensors& tensors, const Threads& threads)
    : packed_(detail::named("Layer", [&] { return detail::pack(tensors, threads); })) {}

std::int64_t Layer::inputs() const { return detail::present(packed_).inputs(); }
std::int64_t Layer::outputs() const { return detail::present(packed_).outputs(); }
DType Layer::dtype() const { return detail::present(packed_).dtype(); }
std::size_t Layer::size_bytes() const { return static_cast<std::size_t>(detail::present(packed_).size()); }

}  // namespace tilewright
