#include "fuzz/configs.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

Size3 size3(Choices& in, int64_t least) {
  if (!in.flag()) return least;
  const Dims values = in.numbers(3, least);
  return {values[0], values[1], values[2]};
}

Dims joined(Dims front, const Dims& back) {
  for (const int64_t value : back) front.push_back(value);
  return front;
}

DType factor_type(Choices& in) { return in.pick({f16, f32, bf16, i8}); }
DType sums_type(DType factor) { return factor == i8 ? i32 : factor; }

}  // namespace

Activation activation(Choices& in) {
  const Activation::Kind kind =
      in.rarely() ? static_cast<Activation::Kind>(in.byte()) : activation_kinds[in.byte() % activation_kinds.size()];
  return {kind, static_cast<float>(in.real(0.1))};
}

Format volume_format(Choices& in) { return in.option({Format::NCDHW, Format::NDHWC, Format::NDC1HWC0}); }

TensorDesc stored(Choices& in, Format format, const Dims& logical, int64_t groups) {
  const DType dtype = in.float_type();
  return in.tensor(dtype, stored_shape(format, logical, in.or_any(16), groups));
}

MatmulConfig matmul_config(Choices& in) {
  const DType dtype = factor_type(in);
  const Dims batch = in.numbers(in.pick({1, 0, 2, 3, 10})), mkn = in.numbers(3);
  MatmulConfig config{.a = in.tensor(dtype, joined(batch, {mkn[0], mkn[1]})),
                      .b = in.tensor(dtype, joined(in.flag() ? Dims() : batch, {mkn[1], mkn[2]})),
                      .bias = in.optional_tensor(sums_type(dtype), {mkn[2]}),
                      .scale = in.optional_tensor(u64, joined(batch, {1, mkn[2]}))};
  config.output = in.tensor(config.scale ? i8 : sums_type(dtype), Matmul::output_shape(config));
  return config;
}

TransposeBatchMatmulConfig transpose_batch_matmul_config(Choices& in) {
  const DType dtype = factor_type(in);
  const Dims bmkn = in.numbers(4);
  TransposeBatchMatmulConfig config{.perm_x1 = in.permutation(), .perm_x2 = in.permutation()};
  const auto before = [](const Dims& order, const Dims& logical) {
    Dims shape = logical;
    for (int axis = 0; axis < std::min(order.size(), 3); ++axis) {
      if (order[axis] >= 0 && order[axis] < 3) shape[static_cast<int>(order[axis])] = logical[axis];
    }
    return shape;
  };
  config.x1 = in.tensor(dtype, before(config.perm_x1, {bmkn[0], bmkn[1], bmkn[2]}));
  config.x2 = in.tensor(dtype, before(config.perm_x2, {bmkn[0], bmkn[2], bmkn[3]}));
  config.bias = in.optional_tensor(sums_type(dtype), {bmkn[3]});
  config.scale = in.optional_tensor(u64, {Choices::times(bmkn[0], bmkn[3])});
  if (in.flag()) config.perm_y = in.permutation();
  if (in.flag()) config.batch_split_factor = in.number();
  config.output = in.tensor(config.scale ? i8 : sums_type(dtype), TransposeBatchMatmul::output_shape(config));
  return config;
}

Conv3dConfig conv3d_config(Choices& in) {
  const Size3 padding = size3(in, 0);
  Conv3dConfig config{.stride = size3(in, 1),
                      .padding = {padding, in.flag() ? size3(in, 0) : padding},
                      .dilation = size3(in, 1),
                      .groups = in.number(),
                      .input_format = volume_format(in),
                      .weight_format = in.option({Format::NCDHW, Format::NDHWC, Format::FRACTAL_Z_3D}),
                      .output_format = volume_format(in)};
  const Size3 kernel = in.flag() ? 3 : size3(in, 1);
  const Dims weight{Choices::times(config.groups, in.number()), in.number(), kernel[0], kernel[1], kernel[2]};
  const Dims leading{in.number(), Choices::times(config.groups, weight[1])};
  config.input = stored(in, config.input_format, joined(leading, in.numbers(3, 2)));
  config.weight = stored(in, config.weight_format, weight, config.groups);
  if (config.weight_format == Format::FRACTAL_Z_3D) config.weight_shape = in.tensor(f32, weight).shape;
  config.bias = in.optional_tensor(f32, {weight[0]});
  config.output = stored(in, config.output_format, Conv3d::output_shape(config));
  return config;
}

ConvTranspose3dConfig conv_transpose3d_config(Choices& in) {
  ConvTranspose3dConfig config{.stride = size3(in, 1),
                               .padding = size3(in, 0),
                               .output_padding = size3(in, 0),
                               .dilation = size3(in, 1),
                               .groups = in.number(),
                               .input_format = volume_format(in),
                               .output_format = volume_format(in)};
  const Dims channels{Choices::times(config.groups, in.number()), in.number()};
  config.weight = stored(in, Format::NCDHW, joined(channels, in.numbers(3)));
  const int64_t batch = in.number();
  config.input = stored(in, config.input_format, joined({batch, channels[0]}, in.numbers(3)));
  config.bias = in.optional_tensor(f32, {Choices::times(config.groups, channels[1])});
  config.output = stored(in, config.output_format, ConvTranspose3d::output_shape(config));
  return config;
}

SwinLnQkvQuantConfig swin_config(Choices& in) {
  SwinLnQkvQuantConfig config{.heads = in.number(), .eps = in.real(1e-5)};
  const int64_t channels = Choices::times(config.heads, in.flag() ? 32 : in.number());
  const int64_t outputs = Choices::times(3, channels);
  config.x = in.tensor(f16, set_windows(in, config, channels));
  for (TensorDesc* row : {&config.gamma, &config.beta, &config.quant_scale, &config.quant_offset}) {
    *row = in.tensor(f16, {channels});
  }
  config.weight = in.tensor(i8, in.flag() ? Dims{channels, outputs} : Dims{outputs, channels});
  if (!in.flag()) config.bias = in.tensor(i32, {outputs});
  config.dequant_scale = in.tensor(u64, {outputs});
  const Dims shape = SwinLnQkvQuant::output_shape(config);
  for (TensorDesc* part : {&config.q, &config.k, &config.v}) *part = in.tensor(f16, shape);
  return config;
}

SwinAttentionQuantConfig attention_quant_config(Choices& in) {
  Dims shape = in.numbers(3);
  shape.push_back(in.flag() ? 32 : in.number());
  const Dims tokens{1, shape[2]}, channels{1, shape[3]};
  return {in.tensor(i8, shape),
          in.tensor(i8, shape),
          in.tensor(i8, shape),
          in.optional_tensor(i32, tokens),
          in.tensor(u64, tokens),
          in.optional_tensor(f16, {1, shape[1], shape[2], shape[2]}),
          in.tensor(f16, tokens),
          in.optional_tensor(f16, tokens),
          in.optional_tensor(i32, channels),
          in.tensor(u64, channels),
          in.tensor(f16, shape)};
}

}  // namespace tilewright::test
