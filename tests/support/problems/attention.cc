#include "support/problems/attention.h"

#include <cmath>

#include "reference/swin.h"
#include "support/problems/windows.h"
#include "tilewright/window_attention.h"

namespace tilewright::test {

AttentionSpec draw_attention_spec(Random& random) {
  return {random.pick({1, 1, 2, 3}), random.integer(1, 5),          random.extent(random.one_in(4) ? 140 : 34),
          draw_windows(random),      random.pick({1.0, 2.0, 16.0}), random.one_in(8)};
}

Problem window_attention_problem(Random& random, const AttentionSpec& spec) {
  Problem problem(random, "window_attention");
  if (spec.dense_type) problem.use_dense_tensors();
  WindowAttentionConfig config;
  set_windows(problem, spec.windows, config);
  if (random.one_in(3)) config.scale = random.real(-0.5, 0.5);
  const Shape windows = reference::token_sources(spec.windows).shape;
  const std::int64_t tokens = windows[1];
  const Shape shape{spec.batch * windows[0], spec.heads, tokens, spec.head_size};
  std::array qkv{random.reals(shape, -spec.spread, spec.spread), random.reals(shape, -spec.spread, spec.spread),
                 random.reals(shape, -1, 2)};
  std::optional<Array> bias;
  if (!random.one_in(4)) {
    bias = random.reals(random.one_in(4) ? Shape{1, spec.heads, tokens, tokens} : Shape{spec.heads, tokens, tokens}, -2,
                        2);
  }
  if (spec.non_finite && spec.batch > 0) {
    Array& spoiled = qkv[random.integer(0, 1)];
    spoiled[random.integer(0, spoiled.size() - 1)] = NAN;
    for (int count = 0; bias && count < 4; ++count) (*bias)[random.integer(0, bias->size() - 1)] = -HUGE_VAL;
  }

  const DType usual_type = random.pick({DType::f32, random.float_type()});
  const auto draw_type = [&] { return random.one_in(4) ? random.float_type() : usual_type; };
  const auto add = [&](const char* name, Array& values) {
    const Operand operand = problem.add_input(name, spec.dense_type.value_or(draw_type()), values);
    values = *operand.values;
    return *operand.desc;
  };
  config.q = add("q", qkv[0]);
  config.k = add("k", qkv[1]);
  config.v = add("v", qkv[2]);
  const Operand added = problem.add_input("bias", draw_type(), bias);
  config.bias = added.desc;

  const double scale = config.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_size)));
  const auto [values, slack] = reference::window_attention(qkv, added.values, scale, spec.windows);
  const Shape map = draw_map_shape(random, spec.batch, spec.windows.size, spec.heads * spec.head_size);
  config.output = problem.add_output("output", spec.dense_type.value_or(draw_type()), map,
                                     Expected{reference::reshape(values, map), reference::reshape(slack, map),
                                              spec.spread <= 2 && values.size() >= 16});
  problem.set_operator<WindowAttention>(config, [](const Call& call) {
    return WindowAttentionArgs{call[0], call[1], call[2], call[3], call[4]};
  });
  return problem;
}

}  // namespace tilewright::test
