// Which plans accept each other's packed weights. Every weight here has a shape that fits more than one reading.
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

/// A plan with a dense output.
template <class Operator, class Config>
Operator plan_of(Config config) {
  config.output = {f32, Operator::output_shape(config)};
  return Operator(config);
}

TEST(PackingKey, AWeightThatWasPackedForAnotherReadingIsRefused) {
  const TestTensor a(f32, Array({2, 2}, {1, 2, 3, 4})), b(f32, Array({2, 2}, {5, 6, 7, 8})), y(a.desc());
  const auto plain = plan_of<BatchMatmul>(BatchMatmulConfig{.lhs = a.desc(), .rhs = b.desc()});
  const auto adjoint = plan_of<BatchMatmul>(BatchMatmulConfig{.lhs = a.desc(), .rhs = b.desc(), .adj_y = true});
  const auto run = [&](const PackedWeight& packed) {
    adjoint.run({.lhs = a.view(), .rhs = packed, .output = y.view()});
  };
  EXPECT_TRUE(refuses([&] { run(plain.pack(b.view())); }, {"batch_matmul: ", "packed for another plan"}));
  EXPECT_TRUE(y.untouched());
  run(adjoint.pack(b.view()));
  EXPECT_TRUE(equal(y.read(), Array({2, 2}, {17, 23, 39, 53})));
}

TEST(PackingKey, ProductsShareExactlyWhenTheyReadTheAxesInOneOrder) {
  // The small route and the blocked one.
  for (const int64_t side : {8, 200}) {
    const TensorDesc cube(f32, {side, side, side}), turned = cube.permuted({1, 0, 2});
    const auto permuted = [&](const Dims& order) {
      return plan_of<TransposeBatchMatmul>(TransposeBatchMatmulConfig{.x1 = cube, .x2 = cube, .perm_x2 = order})
          .packing_key();
    };
    const std::vector<Dims> orders{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    for (const Dims& first : orders) {
      for (const Dims& second : orders) EXPECT_EQ(permuted(first) == permuted(second), first == second);
    }
    EXPECT_EQ(plan_of<Matmul>(MatmulConfig{.a = cube, .b = turned}).packing_key(), permuted({0, 1, 2}));
    EXPECT_EQ(
        plan_of<BatchMatmul>(BatchMatmulConfig{.lhs = cube, .rhs = cube, .adj_x = true, .adj_y = true}).packing_key(),
        permuted({0, 2, 1}));
  }
}

TEST(PackingKey, NamesTheBatchAxesThatAreBroadcast) {
  const auto key = [](const Dims& strides) {
    return plan_of<Matmul>(MatmulConfig{.a = {f32, {2, 2, 4, 4}}, .b = {f32, {2, 2, 4, 4}, strides}}).packing_key();
  };
  EXPECT_NE(key({0, 16, 4, 1}), key({16, 0, 4, 1}));
  EXPECT_EQ(key({0, 16, 4, 1}), key({0, 1, 2, 8}));
}

TEST(PackingKey, NamesTheFormatOfAConvolutionsWeight) {
  for (const ConvAlgorithm algorithm : {ConvAlgorithm::automatic, ConvAlgorithm::direct, ConvAlgorithm::winograd}) {
    const TensorDesc weight(f32, {3, 3, 3, 3, 3});
    const Conv3dConfig config{.input = {f32, {1, 3, 6, 6, 6}}, .weight = weight, .algorithm = algorithm};
    const auto key = [](const Conv3dConfig& each) { return plan_of<Conv3d>(each).packing_key(); };
    EXPECT_NE(key(config), key(with(config, &Conv3dConfig::weight_format, Format::NDHWC)));
    EXPECT_EQ(key(config), key(with(config, &Conv3dConfig::weight, weight.permuted({0, 4, 1, 2, 3}))));
    EXPECT_EQ(key(config), key(with(config, &Conv3dConfig::input, TensorDesc(f32, {5, 3, 6, 6, 6}))));
  }
}

TEST(PackingKey, NamesTheLogicalShapeOfABlockedWeight) {
  const auto key = [](const Dims& shape) {
    return plan_of<Conv3d>(Conv3dConfig{.input = {f32, {1, 17, 16, 16, 64}},
                                        .weight = {f32, stored_shape(Format::FRACTAL_Z_3D, shape, 16)},
                                        .weight_format = Format::FRACTAL_Z_3D,
                                        .weight_shape = shape})
        .packing_key();
  };
  EXPECT_NE(key({2, 17, 2, 1, 1}), key({2, 17, 1, 2, 1}));
}

// An axis whose kernel is its stride is merged into the output channels, which changes the order of the taps.
TEST(PackingKey, NamesTheMergedAxesOfATransposedConvolution) {
  const auto key = [](const Size3& stride) {
    return plan_of<ConvTranspose3d>(ConvTranspose3dConfig{.input = {f32, {1, 2, 4, 16, 64}},
                                                          .weight = {f32, {2, 2, 2, 2, 2}},
                                                          .stride = stride})
        .packing_key();
  };
  EXPECT_NE(key({2, 1, 1}), key({1, 2, 1}));
}

}  // namespace
}  // namespace tilewright::test
