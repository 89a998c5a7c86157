#include "graph/nodes.h"

#include "ops/volume.h"

namespace tilewright::detail {

std::string_view kind_of(const Resampling& resampling) {
  constexpr std::array<std::string_view, std::variant_size_v<Resampling>> words{"pool", "adaptive_pool", "resize",
                                                                                "pad"};
  return words[resampling.index()];
}

SwinBlock node::Block::plan(const TensorDesc& x, const TensorDesc& output) const {
  SwinBlockConfig whole = config;
  whole.x = x;
  whole.output = output;
  whole.bias = desc_of(constants.bias);
  if (whole.version2) {
    whole.version2->head_scales = constants.head_scales.desc();
    whole.version2->norms = constants.norms.desc();
  }
  return SwinBlock(whole);
}

Conv3dConfig conv_config(const node::Convolve& conv, const TensorDesc& input, const TensorDesc& output) {
  return {.input = as_volume(input),
          .weight = conv.weight.desc(),
          .bias = desc_of(conv.bias),
          .output = as_volume(output),
          .stride = conv.stride,
          .padding = conv.padding,
          .dilation = conv.dilation,
          .groups = conv.groups,
          .algorithm = conv.algorithm,
          .padding_mode = conv.modes,
          .upsample = conv.upsample};
}

ConvTranspose3dConfig transposed_config(const node::Convolve& conv, const TensorDesc& input, const TensorDesc& output) {
  return {.input = as_volume(input),
          .weight = conv.weight.desc(),
          .bias = desc_of(conv.bias),
          .output = as_volume(output),
          .stride = conv.stride,
          .padding = conv.padding.before,
          .output_padding = conv.output_padding,
          .dilation = conv.dilation,
          .groups = conv.groups,
          .algorithm = conv.algorithm};
}

}  // namespace tilewright::detail
