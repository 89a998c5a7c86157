#include "support/problems/group_norm.h"

#include <cmath>

#include "reference/norm.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = GroupNormConfig;

void check_specs(int cases, const std::function<GroupNormSpec(Random&)>& draw) {
  check_problems(cases, [&](Random& random) { return group_norm_problem(random, draw(random)); });
}

GroupNormSpec draw_small(Random& random) {
  return draw_group_norm_spec(
      random, {random.integer(1, 3), random.extent(70), random.extent(3), random.extent(5), random.extent(20)});
}

TEST(GroupNorm, SmallShapes) { check_specs(300, draw_small); }

TEST(GroupNorm, VolumesThatAreSharedAmongThreads) {
  check_specs(10, [](Random& random) {
    return draw_group_norm_spec(
        random, random.pick<Shape>({{2, 24, 5, 19, 37}, {1, 330, 3, 9, 15}, {1, 3, 2, 3, 7001}, {1, 1, 31, 60, 61}}));
  });
}

TEST(GroupNorm, NanAndInfinitySpoilTheirOwnGroupOnly) {
  check_specs(60, [](Random& random) { return with(draw_small(random), &GroupNormSpec::data, Data::non_finite); });
}

TEST(GroupNorm, EmptyTensors) {
  check_specs(20, [](Random& random) {
    GroupNormSpec spec = draw_small(random);
    spec.shape[random.pick({0, 2, 4})] = 0;
    return spec;
  });
}

Array normalized(const TestTensor& x, const Norm& norm, Isa isa) {
  const TestTensor y(x.desc());
  GroupNorm({.input = x.desc(), .norm = norm, .output = y.desc(), .isa = isa})
      .run({.input = x.view(), .output = y.view()});
  return y.read();
}

TEST(GroupNorm, LargeMeanAndSmallSpread) {
  for_each_seed(2, [](Random& random) {
    for (const double mean : {100, -3000}) {
      const TestTensor x(f32, random.reals({2, 6, 9, 20, 31}, mean - 1, mean + 1));
      for (const std::int64_t groups : {1, 2, 6}) {
        const Array expected = reference::normalize(x.read(), reference::statistics(x.read(), groups), 1e-5);
        // The mean is rounded to float32, which moves every result by up to this much.
        const double shift = 0x1p-23 * std::abs(mean) * std::sqrt(3.0);
        for_each_isa([&](Isa isa) {
          const Array y = normalized(x, {.groups = groups}, isa), after = reference::statistics(y, groups);
          EXPECT_TRUE(close(y, expected, tolerance(f32) + shift));
          for (std::int64_t i = 1; i < after.size(); i += 2) EXPECT_NEAR(after[i], 1 - 3e-5, tolerance(f32));
        });
      }
    }
  });
}

// As in a mask, or after a ReLU that few voxels pass.
TEST(GroupNorm, OneOutlierAnywhereInAFlatChannel) {
  Random random(0);
  constexpr std::int64_t size = 256;
  Array values = random.reals({1, size, 1, 1, size}, 0, 0.01);
  for (std::int64_t channel = 0; channel < size; ++channel) values[channel * size + channel] = 3000;
  const TestTensor x(f32, values);
  const Array expected = reference::normalize(x.read(), reference::statistics(x.read(), size), 1e-5);
  for_each_isa([&](Isa isa) {
    const Array y = normalized(x, {}, isa);
    for (std::int64_t at = 0; at < y.size(); at += size + 1)
      ASSERT_NEAR(y[at], expected[at], tolerance(f32) * expected[at]) << at;
  });
}

TEST(GroupNorm, AConstantChannelBecomesZero) {
  for (const double value : {0.0, 0.1, -1000.0, 12345.678, 1e20}) {
    const TestTensor x(f32, Array({1, 3, 7, 11, 13}, value));
    for_each_isa([&](Isa isa) { EXPECT_TRUE(equal(normalized(x, {}, isa), Array({1, 3, 7, 11, 13}))) << value; });
  }
}

TEST(GroupNorm, VerySmallAndVeryLargeValues) {
  for (const double scale : {1e-15, 1e15}) {
    const TestTensor x(f32, Random(0).reals({1, 4, 3, 10, 20}, -scale, scale));
    const Array expected = reference::normalize(x.read(), reference::statistics(x.read(), 2), 0);
    for_each_isa(
        [&](Isa isa) { EXPECT_TRUE(close(normalized(x, {.groups = 2, .eps = 0}, isa), expected, tolerance(f32))); });
  }
}

Config valid() { return {.input = {f32, {2, 6, 3, 4, 5}}, .output = {f32, {2, 6, 3, 4, 5}}}; }

testing::AssertionResult refused(const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
  return refuses_plan<GroupNorm>(config, {"group_norm: ", word}, kind);
}

TEST(GroupNorm, RefusesABadNorm) {
  const auto norm = [](const Norm& value) { return with(valid(), &Config::norm, value); };
  for (const std::int64_t groups : {-1, 4, 12}) EXPECT_TRUE(refused(norm({.groups = groups}), "groups"));
  for (const double eps : {-1e-5, double{NAN}, HUGE_VAL}) EXPECT_TRUE(refused(norm({.eps = eps}), "eps"));
  EXPECT_TRUE(refused(norm({.gamma = TensorDesc(f32, {3})}), "gamma"));
  EXPECT_TRUE(refused(norm({.beta = TensorDesc(f32, {1, 6})}), "beta"));
  EXPECT_TRUE(refused(norm({.beta = TensorDesc(i32, {6})}), "beta", Error::Kind::type));
  EXPECT_TRUE(refused(norm({.statistics = TensorDesc(f32, {2, 3, 2}), .groups = 3}), "(2, 6, 2)"));
  EXPECT_TRUE(refused(norm({.statistics = TensorDesc(bf16, {2, 6, 2})}), "float32", Error::Kind::type));
  EXPECT_TRUE(refused(norm({.activation = Activation::Kind{99}}), "activation"));
}

TEST(GroupNorm, RefusesBadTensors) {
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {6, 3, 4, 5}}), "(6, 3, 4, 5)"));
  EXPECT_TRUE(refused(with(valid(), &Config::input, {i8, {2, 6, 3, 4, 5}}), "int8", Error::Kind::type));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 6, 3, 4, 6}}), "(2, 6, 3, 4, 5)"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 6, 3, 4, 5}, {0, 60, 20, 5, 1}}), "overlap"));
  EXPECT_TRUE(refused(with(valid(), &Config::residual, TensorDesc(f32, {1, 6, 3, 4, 5})), "residual"));
  EXPECT_TRUE(refused(with(valid(), &Config::shape, Dims{2, 6, 60}), "(2, 6, 60)"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_format, Format::NHWC), "NHWC"));
  const TensorDesc blocked(f32, {2, 3, 1, 4, 5, 16});
  EXPECT_TRUE(refused(
      {.input = blocked, .output = blocked, .input_format = Format::NDC1HWC0, .output_format = Format::NDC1HWC0},
      "shape"));
}

TEST(GroupNorm, NoChannelsIsAnEmptyResult) {
  const TestTensor x(TensorDesc(f32, {2, 0, 3, 4, 5}));
  EXPECT_TRUE(equal(normalized(x, {}, Isa::automatic), Array({2, 0, 3, 4, 5})));
}

TEST(GroupNorm, RefusesToChangeTheLayoutInPlace) {
  const TestTensor x(f32, Array({1, 3, 3, 3, 3}, 1));
  const GroupNorm plan({.input = x.desc(), .output = x.desc(), .output_format = Format::NDHWC});
  EXPECT_TRUE(refuses([&] { plan.run({.input = x.view(), .output = x.view()}); }, {"group_norm: ", "overlap"}));
}

}  // namespace
}  // namespace tilewright::test
