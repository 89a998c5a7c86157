#include "support/problems/swin.h"

#include <algorithm>
#include <cmath>

#include "reference/numbers.h"
#include "support/expected.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::test {
namespace {

using std::int64_t;

/// The integer sum is converted to float32 and scaled. Only if no value is near a quantisation boundary is the float64
/// result the one right answer.
Expected expected_part(const Array& values, const Array& boundary_slack) {
  Expected expected{values, boundary_slack};
  expected.well_conditioned = std::ranges::none_of(boundary_slack.values, [](double slack) { return slack > 0; });
  for (int64_t i = 0; i < values.size(); ++i) expected.slack[i] += (std::abs(values[i]) + boundary_slack[i]) * 0x3p-24;
  return expected;
}

SwinLnQkvQuantArgs swin_args(const Call& call) {
  return {call[0], call[1], call[2], call.weight(3), call[4], call[5], call[6], call[7], call[8], call[9], call[10]};
}

}  // namespace

SwinShape draw_small_swin(Random& random) {
  return {random.pick({1, 1, 2, 3}),
          random.integer(1, 4),
          random.extent(36),
          {random.integer(1, 3), random.integer(1, 2)},
          {random.integer(1, 4), random.integer(1, 7)}};
}

reference::SwinInputs draw_swin_inputs(Random& random, const SwinShape& shape) {
  const int64_t channels = shape.heads * shape.head_size;
  const int64_t height = shape.windows[0] * shape.window[0], width = shape.windows[1] * shape.window[1];
  const Shape x = random.one_in(2) ? Shape{shape.batch, height * width, channels}  //
                                   : Shape{shape.batch, height, width, channels};
  const Shape weight = random.one_in(2) ? Shape{3 * channels, channels} : Shape{channels, 3 * channels};
  const double centre = random.pick({0.0, 0.0, 3.0}), spread = random.pick({1.0, 4.0});
  reference::SwinInputs in{.x = random.reals(x, centre - spread, centre + spread),
                           .gamma = random.reals({channels}, -1.5, 1.5),
                           .beta = random.reals({channels}, -0.5, 0.5),
                           .weight = random.integers(weight, -128, 127),
                           .quant_scale = random.reals({channels}, 20, 80),
                           .quant_offset = random.reals({channels}, -10, 10),
                           .dequant_scale = random.reals({3 * channels}, 1e-4, 1e-3),
                           .heads = shape.heads,
                           .size = {height, width},
                           .window = shape.window,
                           .eps = random.pick({1e-5, 1e-6, 0.1})};
  if (!random.one_in(4)) in.bias = random.integers({3 * channels}, -20000, 20000);
  if (!random.one_in(3)) in.shift = {random.integer(0, height - 1), random.integer(0, width - 1)};
  return in;
}

Problem swin_problem(Random& random, reference::SwinInputs inputs) {
  Problem problem(random, "swin_ln_qkv_quant");
  problem.note("heads", {inputs.heads});
  problem.note("size", {inputs.size[0], inputs.size[1]});
  problem.note("window", {inputs.window[0], inputs.window[1]});
  problem.note("shift", {inputs.shift[0], inputs.shift[1]});
  problem.note("eps=" + std::to_string(inputs.eps));
  const DType usual_type = random.float_type();
  const auto draw_type = [&] { return random.one_in(4) ? random.float_type() : usual_type; };
  const auto add = [&](const char* name, DType dtype, Array& values) {
    const Operand operand = problem.add_input(name, dtype, values);
    values = *operand.values;
    return *operand.desc;
  };

  SwinLnQkvQuantConfig config{.heads = inputs.heads,
                              .size = {inputs.size[0], inputs.size[1]},
                              .window = {inputs.window[0], inputs.window[1]},
                              .shift = {inputs.shift[0], inputs.shift[1]},
                              .eps = inputs.eps};
  config.x = add("x", draw_type(), inputs.x);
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

  const reference::SwinOutputs out = reference::swin_ln_qkv_quant(inputs);
  const DType output_type = draw_type();
  const auto add_part = [&](const char* name, int part) {
    return problem.add_output(name, output_type, out.qkv[part].shape, expected_part(out.qkv[part], out.slack[part]));
  };
  config.q = add_part("q", 0);
  config.k = add_part("k", 1);
  config.v = add_part("v", 2);
  problem.set_operator<SwinLnQkvQuant>(config, swin_args, 3);
  return problem;
}

}  // namespace tilewright::test
