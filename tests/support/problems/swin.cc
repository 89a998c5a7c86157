#include "support/problems/swin.h"

#include "reference/numbers.h"
#include "support/problems/layer.h"
#include "support/problems/windows.h"
#include "tilewright/swin_ln_qkv.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::test {
namespace {

using std::int64_t;

void add_parts(Random& random, Problem& problem, const reference::SwinOutputs& out, const reference::LayerValues& layer,
               auto& config, std::optional<DType> given_type = {}) {
  const DType dtype = given_type.value_or(random.float_type());
  const auto add = [&](const char* name, int part) {
    return problem.add_output(name, dtype, out.qkv[part].shape, expected_of({out.qkv[part], out.slack[part]}, layer));
  };
  config.q = add("q", 0);
  config.k = add("k", 1);
  config.v = add("v", 2);
}

SwinLnQkvQuantArgs swin_args(const Call& call) {
  return {call[0], call[1], call[2], call.weight(3), call[4], call[5], call[6], call[7], call[8], call[9], call[10]};
}

}  // namespace

SwinShape draw_small_swin(Random& random) {
  return {random.pick({1, 1, 2, 3}), random.integer(1, 4), random.extent(36), draw_windows(random)};
}

reference::SwinInputs draw_swin_inputs(Random& random, const SwinShape& shape) {
  const int64_t channels = shape.heads * shape.head_size;
  const Shape x = draw_map_shape(random, shape.batch, shape.windows.size, channels);
  const Shape weight = random.one_in(2) ? Shape{3 * channels, channels} : Shape{channels, 3 * channels};
  const double centre = random.pick({0.0, 0.0, 3.0}), spread = random.pick({1.0, 4.0});
  const int64_t bound = random.pick({128, 128, 64, 65});  // around what the byte multiply can take
  reference::SwinInputs in{.x = random.reals(x, centre - spread, centre + spread),
                           .gamma = random.reals({channels}, -1.5, 1.5),
                           .beta = random.reals({channels}, -0.5, 0.5),
                           .weight = random.integers(weight, -bound, bound - 1),
                           .quant_scale = random.reals({channels}, 20, 80),
                           .quant_offset = random.reals({channels}, -10, 10),
                           .dequant_scale = random.reals({3 * channels}, 1e-4, 1e-3),
                           .heads = shape.heads,
                           .size = shape.windows.size,
                           .window = shape.windows.window,
                           .shift = shape.windows.shift,
                           .eps = random.pick({1e-5, 1e-6, 0.1}),
                           .roll_first = shape.windows.roll_first};
  if (!random.one_in(4)) in.bias = random.integers({3 * channels}, -20000, 20000);

  return in;
}

Problem swin_problem(Random& random, reference::SwinInputs inputs, std::optional<DType> dense_type) {
  Problem problem(random, "swin_ln_qkv_quant");
  if (dense_type) problem.use_dense_tensors();
  problem.note("heads", {inputs.heads});
  problem.note("eps=" + std::to_string(inputs.eps));
  const DType usual_type = random.float_type();
  const auto draw_type = [&] { return random.one_in(4) ? random.float_type() : usual_type; };
  const auto add = [&](const char* name, DType dtype, Array& values) {
    const Operand operand = problem.add_input(name, dtype, values);
    values = *operand.values;
    return *operand.desc;
  };

  SwinLnQkvQuantConfig config{.heads = inputs.heads, .eps = inputs.eps};
  set_windows(problem, {inputs.size, inputs.window, inputs.shift, inputs.roll_first}, config);
  config.x = add("x", dense_type.value_or(draw_type()), inputs.x);
  config.gamma = add("gamma", draw_type(), inputs.gamma);
  config.beta = add("beta", draw_type(), inputs.beta);
  config.weight = add("weight", DType::i8, inputs.weight);
  const Operand bias = problem.add_input("bias", DType::i32, inputs.bias);
  config.bias = bias.desc;
  inputs.bias = bias.values;
  config.quant_scale = add("quant_scale", draw_type(), inputs.quant_scale);
  config.quant_offset = add("quant_offset", draw_type(), inputs.quant_offset);
  const DType scale_type = random.pick({DType::f32, usual_type, DType::i64, DType::u64});
  Array stored = stored_scales(random, scale_type, inputs.dequant_scale);
  config.dequant_scale = add("dequant_scale", scale_type, stored);
  inputs.dequant_scale = reference::scale_values(scale_type, stored);

  add_parts(random, problem, reference::swin_ln_qkv_quant(inputs), {.quant_scale = inputs.quant_scale}, config,
            dense_type);
  problem.set_operator<SwinLnQkvQuant>(config, swin_args, 3);
  return problem;
}

Problem swin_ln_qkv_problem(Random& random, const SwinShape& shape) {
  Problem problem(random, "swin_ln_qkv");
  const int64_t channels = shape.heads * shape.head_size;
  reference::LayerValues layer{.eps = random.pick({1e-2, 0.1})};
  SwinLnQkvConfig config{.heads = shape.heads, .eps = layer.eps};
  set_windows(problem, shape.windows, config);
  const auto add = [&](const char* name, const Shape& extents, auto& desc) {
    const Operand operand = problem.add_input(name, random.float_type(), random.reals(extents));
    desc = *operand.desc;
    return *operand.values;
  };
  const Array x = add("x", draw_map_shape(random, shape.batch, shape.windows.size, channels), config.x);
  layer.gamma = add("gamma", {channels}, config.gamma);
  layer.beta = add("beta", {channels}, config.beta);
  layer.weight = random.one_in(2)
                     ? add("weight", {3 * channels, channels}, config.weight)
                     : reference::transpose(add("weight", {channels, 3 * channels}, config.weight), {1, 0});
  layer.input_rounding = config.weight.dtype == DType::bf16 ? 0x1p-8 : 0;
  const Operand bias = problem.add_input("bias", random.float_type(),
                                         random.one_in(4) ? std::nullopt : std::optional(random.reals({3 * channels})));
  config.bias = bias.desc;
  layer.bias = bias.values;
  add_parts(random, problem, reference::swin_ln_qkv(x, layer, shape.heads, shape.windows), layer, config);
  const auto bind = [](const Call& call) {
    return SwinLnQkvArgs{call[0], call[1], call[2], call.weight(3), call[4], call[5], call[6], call[7]};
  };
  problem.set_operator<SwinLnQkv>(config, bind, 3);
  return problem;
}

}  // namespace tilewright::test
