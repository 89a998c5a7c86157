#include "tilewright/window_attention.h"

#include <cmath>

#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/attention.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = WindowAttentionConfig;

TEST(WindowAttention, SmallShapes) {
  check_problems(150, [](Random& random) { return window_attention_problem(random, draw_attention_spec(random)); });
}

TEST(WindowAttention, ModelShapes) {
  for_each_seed(1, [](Random& random) {
    for (const AttentionSpec& spec :
         {AttentionSpec{2, 3, 32, {{14, 21}, {7, 7}, {3, 3}}}, AttentionSpec{1, 2, 64, {{1, 197}, {1, 197}}},
          AttentionSpec{1, 2, 16, {{6, 7, 12}, {7, 7, 7}, {3, 3, 3}}}, AttentionSpec{0, 2, 8, {{4, 4}, {2, 2}}}}) {
      check_problem(window_attention_problem(random, spec), random);
    }
  });
}

/// With q = 0 each token gets the mean of the values that it may see. Those are 1, 2, 4 and 8 within each window.
Array means_in_padded_map(bool roll_first) {
  const TestTensor q(f32, Array({4, 1, 4, 1}));
  const TestTensor v(f32, reference::broadcast_to(Array({4, 1}, {1, 2, 4, 8}), {4, 1, 4, 1}));
  const TestTensor output(TensorDesc(f32, {1, 3, 3, 1}));
  WindowAttention({q.desc(), q.desc(), v.desc(), {}, output.desc(), 3, 2, 1, {}, roll_first})
      .run({q.view(), q.view(), v.view(), {}, output.view()});
  return reference::reshape(output.read(), {3, 3});
}

TEST(WindowAttention, PaddingKeepsTheShiftMask) {
  // Padded first, row and column 0 wrap round to the last place, where the mask parts them from the padding.
  EXPECT_TRUE(close(means_in_padded_map(false), Array({3, 3}, {8, 6, 6, 5, 3.75, 3.75, 5, 3.75, 3.75}), 1e-6));
  // Rolled first, they come before the padding.
  EXPECT_TRUE(close(means_in_padded_map(true), Array({3, 3}, {1, 1.5, 1.5, 2.5, 3.75, 3.75, 2.5, 3.75, 3.75}), 1e-6));
}

Config valid() {
  const TensorDesc heads(f32, {8, 3, 4, 5});
  return {heads, heads, heads, TensorDesc(f32, {3, 4, 4}), {f32, {2, 12, 15}}, {3, 4}, 2, 1};
}

TEST(WindowAttention, InfersTheOutputShape) { EXPECT_EQ(WindowAttention::output_shape(valid()), Dims({2, 12, 15})); }

TEST(WindowAttention, RefusesBadParameters) {
  const auto refused = [](const Config& config, std::string_view word) {
    return refuses_plan<WindowAttention>(config, {"window_attention: ", word});
  };
  EXPECT_TRUE(refused(with(valid(), &Config::q, {f32, {7, 3, 4, 5}}), "(B * 4, heads, 4, head size)"));
  EXPECT_TRUE(refused(with(valid(), &Config::q, {f32, {8, 0, 4, 5}}), "q must"));
  EXPECT_TRUE(refused(with(valid(), &Config::v, {f32, {8, 3, 4, 6}}), "v must"));
  EXPECT_TRUE(refused(with(valid(), &Config::bias, TensorDesc(f32, {4, 4})), "bias"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 4, 3, 15}}), "map of size (3, 4)"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {1, 12, 15}}), "2 maps of 15 channels"));
  EXPECT_TRUE(refused(with(valid(), &Config::shift, 4), "shift"));
  EXPECT_TRUE(refused(with(valid(), &Config::window, 0), "window"));
  EXPECT_TRUE(refused(with(valid(), &Config::window, INT64_MAX), "at most"));
  EXPECT_TRUE(refused(with(valid(), &Config::scale, NAN), "scale"));
  const TensorDesc wide(f32, {1, 1, 65537, 1});
  EXPECT_TRUE(refused({wide, wide, wide, {}, {f32, {1, 65537, 1}}, {1, 65537}, {1, 65537}}, "65536"));
  EXPECT_TRUE(
      refuses_plan<WindowAttention>(with(valid(), &Config::k, {i8, {8, 3, 4, 5}}), {"k", "int8"}, Error::Kind::type));
}

}  // namespace
}  // namespace tilewright::test
