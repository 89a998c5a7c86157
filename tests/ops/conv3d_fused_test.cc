// The layers around a convolution: input norm, residual, activation and statistics.
#include <cmath>

#include "reference/norm.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "support/winograd_tiles.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = Conv3dConfig;
using std::int64_t;

void check_fused(int cases, Conv3dSpec (*draw)(Random&)) {
  check_conv3d(cases, [&](Random& random) { return draw_fusions(random, draw(random)); });
}

TEST(FusedConv3d, SmallShapes) { check_fused(100, draw_small_conv3d); }

TEST(FusedConv3d, Winograd) { check_fused(50, draw_winograd_conv3d); }

TEST(FusedConv3d, Depthwise) { check_fused(40, draw_depthwise_conv3d); }

TEST(FusedConv3d, FewChannels) { check_fused(40, draw_few_channel_conv3d); }

TEST(FusedConv3d, ChannelsFirst) { check_fused(80, draw_planar_conv3d); }

TEST(FusedConv3d, AllLayersOnEveryWinogradTile) {
  for_each_seed(1, [](Random& random) {
    const auto draw = [](Random& draws) {
      const int64_t inputs = draws.extent(20);
      return draw_winograd_layer(draws, inputs, draws.extent(70));
    };
    for_each_winograd_tile(random, draw, [&](Conv3dSpec spec) {
      spec.residual = random.pick({Residual::separate, Residual::in_place});
      spec.activation = draw_activation(random);
      spec.statistics = true;
      spec.input_norm = draw_norm_spec(random, spec.input[1]);
      check_problem(conv3d_problem(random, spec).problem, random);
    });
  });
}

/// One spec per route, each large enough to be cut differently for different threads and workspaces.
std::vector<Conv3dSpec> shared_layers() {
  const reference::Conv3dParams same{.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}};
  return {{.input = {2, 8, 5, 9, 21}, .weight = {70, 8, 3, 3, 3}, .params = same, .algorithm = ConvAlgorithm::direct},
          {.input = {2, 8, 7, 9, 70}, .weight = {18, 8, 3, 3, 3}, .params = same, .algorithm = ConvAlgorithm::winograd},
          {.input = {2, 8, 4, 7, 8}, .weight = {140, 8, 3, 3, 3}, .params = same, .algorithm = ConvAlgorithm::winograd},
          {.input = {2, 20, 5, 20, 33},
           .weight = {20, 1, 3, 3, 3},
           .params = with(same, &reference::Conv3dParams::groups, 20)}};
}

TEST(Conv3dStatistics, RepeatWhenWorkIsShared) {
  for_each_seed(1, [](Random& random) {
    for (Conv3dSpec spec : shared_layers()) {
      spec.input_format = spec.output_format = draw_volume_format(random);
      spec.statistics = true;
      spec.input_norm = NormSpec{.groups = 2};
      check_problem(conv3d_problem(random, spec).problem, random);
    }
  });
}

struct Results {
  Array output;
  Array statistics;
};

Results run_with_statistics(const Conv3dSpec& spec, Isa isa, const Array& input, const Array& weight,
                            const Array& bias) {
  Config config = dense_config(spec, isa);
  const DType dtype = config.input.dtype;
  const TestTensor x(dtype, input), w(dtype, weight), b(f32, bias), y(config.output);
  const TestTensor statistics(TensorDesc(f32, {spec.input[0], spec.weight[0], 2}));
  config.bias = b.desc();
  config.statistics = statistics.desc();
  Conv3d(config).run(
      {.input = x.view(), .weight = w.view(), .bias = b.view(), .output = y.view(), .statistics = statistics.view()});
  return {y.read(), statistics.read()};
}

// The mean of squares minus the squared mean has no correct digit here in float32.
TEST(Conv3dStatistics, LargeMeanAndSmallSpread) {
  for_each_seed(1, [](Random& random) {
    for (const Conv3dSpec& spec : shared_layers()) {
      const Array x = random.reals(spec.input), w = random.reals(spec.weight, -0.03, 0.03);
      const Array bias = random.reals({spec.weight[0]}, -3000, 3000);
      for_each_isa([&](Isa isa) {
        const Results results = run_with_statistics(spec, isa, x, w, bias);
        const Array expected = reference::statistics(results.output, spec.weight[0]);
        for (int64_t i = 0; i < expected.size(); i += 2) {
          ASSERT_NEAR(results.statistics[i], expected[i], 0x1p-23 * (1 + std::abs(expected[i])));
          ASSERT_NEAR(results.statistics[i + 1], expected[i + 1], tolerance(f32) * expected[i + 1]);
        }
      });
    }
  });
}

TEST(Conv3dStatistics, AreThoseOfTheStoredValues) {
  // bfloat16 rounds both 1023 and 1025 to 1024.
  const Conv3dSpec spec{.input = {1, 1, 1, 1, 2}, .weight = {1, 1, 1, 1, 1}, .dtype = bf16};
  for_each_isa([&](Isa isa) {
    const Results results =
        run_with_statistics(spec, isa, Array(spec.input, {-1, 1}), Array(spec.weight, 1), Array({1}, 1024));
    EXPECT_TRUE(equal(results.output, Array(spec.input, 1024)));
    EXPECT_TRUE(equal(results.statistics, Array({1, 1, 2}, {1024, 0})));
  });
}

// Rounding moves a mean of 3000 by much more than the spread.
TEST(Conv3dStatistics, FollowTheRoundingOnEveryRoute) {
  for_each_seed(1, [](Random& random) {
    for (Conv3dSpec spec : shared_layers()) {
      const Array x = random.reals(spec.input), w = random.reals(spec.weight, -0.03, 0.03);
      const Array bias = random.reals({spec.weight[0]}, -3000, 3000);
      for (const DType dtype : {f16, bf16}) {
        spec.dtype = dtype;
        for_each_isa([&](Isa isa) {
          const Results results = run_with_statistics(spec, isa, x, w, bias);
          const Expected expected = Expected::channel_statistics(results.output);
          ASSERT_TRUE(rounds_from(results.statistics, f32, expected.values, expected.slack));
        });
      }
    }
  });
}

TEST(Conv3dStatistics, NanSpoilsOnlyItsOwnChannelAndItem) {
  for_each_seed(1, [](Random& random) {
    const Conv3dSpec spec = shared_layers().back();
    Array x = random.reals(spec.input);
    x.at({0, 3, 2, 11, 17}) = NAN;
    const Array w = random.reals(spec.weight), bias = random.reals({20});
    for_each_isa([&](Isa isa) {
      const Results results = run_with_statistics(spec, isa, x, w, bias);
      EXPECT_TRUE(std::isnan(results.statistics.at({0, 3, 1})));
      EXPECT_TRUE(close(results.statistics, reference::statistics(results.output, 20), tolerance(f32)));
    });
  });
}

TEST(FusedConv3d, NanAndInfinityPassThroughEachLayer) {
  check_conv3d(50, [](Random& random) {
    Conv3dSpec spec = draw_fusions(random, random.pick({draw_small_conv3d, draw_depthwise_conv3d})(random));
    spec.data = Data::non_finite;
    spec.algorithm = ConvAlgorithm::direct;
    spec.statistics = false;
    return spec;
  });
}

Config valid() {
  return {.input = {f32, {2, 6, 3, 3, 3}}, .weight = {f32, {4, 6, 1, 1, 1}}, .output = {f32, {2, 4, 3, 3, 3}}};
}

testing::AssertionResult refused(const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
  return refuses_plan<Conv3d>(config, {"conv3d: ", word}, kind);
}

TEST(FusedConv3d, RefusesBadLayers) {
  EXPECT_TRUE(refused(with(valid(), &Config::residual, TensorDesc(f32, {2, 4, 3, 3, 1})), "residual"));
  EXPECT_TRUE(
      refused(with(valid(), &Config::residual, TensorDesc(i8, {2, 4, 3, 3, 3})), "residual", Error::Kind::type));
  EXPECT_TRUE(refused(with(valid(), &Config::activation, Activation::Kind{99}), "activation"));
  EXPECT_TRUE(refused(with(valid(), &Config::activation, {Activation::Kind::leaky_relu, NAN}), "slope"));
  EXPECT_TRUE(refused(with(valid(), &Config::statistics, TensorDesc(f32, {2, 6, 2})), "(2, 4, 2)"));
  EXPECT_TRUE(refused(with(valid(), &Config::statistics, TensorDesc(f16, {2, 4, 2})), "float32", Error::Kind::type));
  EXPECT_TRUE(refused(with(valid(), &Config::statistics, TensorDesc(f32, {2, 4, 2}, {0, 2, 1})), "overlap"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_norm, Norm{.statistics = TensorDesc(f32, {2, 4, 2})}), "(2, 6, 2)"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_norm, Norm{.gamma = TensorDesc(f32, {4})}), "gamma"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_norm, Norm{.groups = 4}), "groups"));
}

TEST(FusedConv3d, OnlyTheResidualMayBeTheOutputAndOnlyAsTheSameView) {
  const TestTensor memory(f32, Array({2, 4, 3, 3, 3}, 1)), x(f32, Array({1, 4, 3, 3, 3})),
      w(f32, Array({4, 4, 1, 1, 1}));
  auto* const start = static_cast<float*>(memory.data());
  const Tensor y(start, x.desc());
  const auto run = [&](const Tensor& input, const Tensor& residual) {
    Conv3d({.input = input.desc(), .weight = w.desc(), .output = y.desc(), .residual = residual.desc()})
        .run({.input = input, .weight = w.view(), .output = y, .residual = residual});
  };
  EXPECT_TRUE(refuses([&] { run(y, x.view()); }, {"overlap input"}));
  EXPECT_TRUE(refuses([&] { run(x.view(), {start + 1, y.desc()}); }, {"overlap residual"}));
  EXPECT_TRUE(refuses([&] { run(x.view(), {start, y.desc().permuted({0, 1, 2, 4, 3})}); }, {"overlap residual"}));
  EXPECT_TRUE(refuses([&] { run(x.view(), {start, with(y.desc(), &TensorDesc::dtype, f16)}); }, {"overlap residual"}));
  EXPECT_TRUE(equal(memory.read(), Array({2, 4, 3, 3, 3}, 1)));
}

}  // namespace
}  // namespace tilewright::test
