#include "support/problems/attention_quant.h"

#include <cmath>

#include "reference/attention_quant.h"
#include "reference/numbers.h"
#include "support/expected.h"
#include "tilewright/swin_attention_quant.h"

namespace tilewright::test {

Problem attention_quant_problem(Random& random, const Shape& shape) {
  using enum DType;
  Problem problem(random, "swin_attention_quant");
  const std::int64_t tokens = shape[2], size = shape[3];
  const auto maybe_led = [&](Shape extents) {
    if (random.one_in(2)) extents.insert(extents.begin(), 1);
    return extents;
  };
  const auto sometimes = [&](const char* name, DType dtype, const Array& values) {
    return problem.add_input(name, dtype, random.one_in(3) ? std::nullopt : std::optional(values));
  };
  const auto scales = [&](const char* name, std::int64_t count, double middle) {
    const DType dtype = random.pick({f32, bf16, u64, i64});
    const Array values = random.reals(maybe_led({count}), middle / 2, 2 * middle);
    const Operand stored = problem.add_input(name, dtype, stored_scales(random, dtype, values));
    return Operand{stored.desc, reference::scale_values(dtype, *stored.values)};
  };

  const Operand q = problem.add_input("q", i8, random.integers(shape, -128, 127));
  const Operand k = problem.add_input("k", i8, random.integers(shape, -128, 127));
  const Operand v = problem.add_input("v", i8, random.integers(shape, -128, 127));
  const Operand score_bias = sometimes("score_bias", i32, random.integers(maybe_led({tokens}), -9000, 9000));
  const Operand score_scale = scales("score_scale", tokens, 3e-4 / std::sqrt(size));
  const Data data = random.one_in(4) ? Data::non_finite : Data::reals;
  const Operand mask =
      sometimes("mask", random.float_type(), draw_values(random, data, f32, maybe_led({shape[1], tokens, tokens})));
  const Operand quant_scale =
      problem.add_input("quant_scale", random.float_type(), random.reals(maybe_led({tokens}), 200, 900));
  const Operand quant_offset =
      sometimes("quant_offset", random.float_type(), random.reals(maybe_led({tokens}), -130, 9));
  const Operand output_bias = sometimes("output_bias", i32, random.integers(maybe_led({size}), -9000, 9000));
  const Operand output_scale = scales("output_scale", size, 1e-4);

  const auto [values, slack] = reference::swin_attention_quant(
      {*q.values, *k.values, *v.values, score_bias.values, *score_scale.values, mask.values, *quant_scale.values,
       quant_offset.values, output_bias.values, *output_scale.values});
  const TensorDesc output = problem.add_output("output", random.float_type(), shape, Expected{values, slack, false});
  problem.set_operator<SwinAttentionQuant>(
      SwinAttentionQuantConfig{*q.desc, *k.desc, *v.desc, score_bias.desc, *score_scale.desc, mask.desc,
                               *quant_scale.desc, quant_offset.desc, output_bias.desc, *output_scale.desc, output},
      [](const Call& call) {
        return SwinAttentionQuantArgs{call[0], call[1], call[2], call[3], call[4], call[5],
                                      call[6], call[7], call[8], call[9], call[10]};
      });
  return problem;
}

}  // namespace tilewright::test
