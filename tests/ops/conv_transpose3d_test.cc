#include "support/problems/conv_transpose3d.h"

#include <cmath>
#include <map>

#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/conv_transpose3d.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = ConvTranspose3dConfig;
using Spec = ConvTranspose3dSpec;
using std::int64_t;

void check_specs(int cases, const std::function<Spec(Random&)>& draw) {
  check_problems(cases, [&](Random& random) { return conv_transpose3d_problem(random, draw(random)); });
}

TEST(ConvTranspose3d, SmallShapes) { check_specs(300, draw_small_conv_transpose3d); }

TEST(ConvTranspose3d, KernelIsTheStride) {
  check_specs(40, [](Random& random) {
    const Triple side = random.pick<Triple>({{2, 2, 2}, {2, 2, 2}, {1, 2, 2}, {3, 1, 4}});
    const Shape input{random.integer(1, 2), random.extent(70), random.extent(3), random.extent(4), random.extent(12)};
    return draw_conv_transpose3d_spec(random, input, {input[1], random.extent(50), side[0], side[1], side[2]}, {side});
  });
}

// Some outputs receive no tap, and are the activation of the bias.
TEST(ConvTranspose3d, KernelSmallerThanTheStride) {
  check_specs(30, [](Random& random) {
    const Shape input{1, random.extent(20), random.extent(3), random.extent(3), random.extent(6)};
    const Shape weight{input[1], random.extent(70), 1, random.integer(1, 2), random.integer(1, 3)};
    return draw_conv_transpose3d_spec(random, input, weight,
                                      {.stride = {2, 3, 4}, .output_padding = {random.integer(0, 1), 0, 3}});
  });
}

TEST(ConvTranspose3d, PaddingThatLeavesNoTapAtAll) {
  check_specs(5, [](Random& random) {
    return draw_conv_transpose3d_spec(random, {1, 3, 2, 2, 2}, {3, 5, 1, 1, 1},
                                      {.stride = {1, 1, 4}, .padding = {0, 0, 1}});
  });
}

// Their phases are 3x3 convolutions at stride 1, for which a plan may choose Winograd.
TEST(ConvTranspose3d, LayersWithLargePhases) {
  check_specs(12, [](Random& random) {
    const int64_t side = random.pick({3, 3, 5, 6}), stride = side == 3 ? 1 : 2;
    const Triple padding{random.integer(0, 1), random.integer(0, side), random.integer(0, side)};
    const Shape input{1, random.integer(24, 36), random.integer(3, 6), random.integer(7, 9), random.integer(9, 13)};
    Spec spec = draw_conv_transpose3d_spec(random, input, {input[1], random.integer(16, 33), 3, side, side},
                                           {.stride = {1, stride, stride}, .padding = padding});
    spec.data = Data::reals;
    spec.algorithm = ConvAlgorithm::automatic;
    return spec;
  });
}

TEST(ConvTranspose3d, DirectSpreadsNanAndInfinityOverTheirKernelsOnly) {
  check_specs(60, [](Random& random) {
    Spec spec = draw_small_conv_transpose3d(random);
    spec.data = Data::non_finite;
    spec.algorithm = ConvAlgorithm::direct;
    return spec;
  });
}

TEST(ConvTranspose3d, EmptyBatch) {
  check_specs(5, [](Random& random) {
    Spec spec = draw_small_conv_transpose3d(random);
    spec.input[0] = 0;
    return spec;
  });
}

// Padding, extents and layout decide which taps a plan packs and in what order.
TEST(ConvTranspose3d, APackedWeightIsRightInEveryPlanWithItsKey) {
  for_each_seed(6, [](Random& random) {
    const TestTensor w(f32, random.integers({3, 4, 1, 2, random.integer(2, 4)}, -3, 3));
    std::map<std::string, PackedWeight> packed;
    for (int plans = 0; plans < 150; ++plans) {
      const int64_t stride = random.integer(1, 4), width = random.integer(1, 3), padding = random.integer(0, 3);
      const reference::ConvTranspose3dParams params{
          {1, 2, stride}, {0, 0, padding}, {0, 0, random.integer(0, stride - 1)}, {1, 1, random.integer(1, 2)}};
      if ((width - 1) * stride + (w.desc().shape[4] - 1) * params.dilation[2] < 2 * padding) continue;
      const TestTensor x(f32, random.integers({1, 3, 1, 2, width}, -3, 3));
      const reference::Storage storage{draw_volume_format(random)};
      const Array expected = reference::pack(storage, reference::conv_transpose3d(x.read(), w.read(), {}, params));
      const TestTensor y(TensorDesc(f32, to_dims(expected.shape)));
      const ConvTranspose3d plan({.input = x.desc(),
                                  .weight = w.desc(),
                                  .output = y.desc(),
                                  .stride = to_size3(params.stride),
                                  .padding = to_size3(params.padding),
                                  .output_padding = to_size3(params.output_padding),
                                  .dilation = to_size3(params.dilation),
                                  .output_format = storage.format});
      const PackedWeight& first = packed.emplace(plan.packing_key(), plan.pack(w.view())).first->second;
      plan.run({.input = x.view(), .weight = first, .output = y.view()});
      ASSERT_TRUE(equal(y.read(), expected)) << plan.packing_key();
    }
  });
}

Config valid() {
  return {
      .input = {f32, {2, 6, 3, 3, 3}}, .weight = {f32, {6, 4, 2, 2, 2}}, .output = {f32, {2, 4, 6, 6, 6}}, .stride = 2};
}

TEST(ConvTranspose3d, InfersTheLogicalOutputShape) {
  Config config = valid();
  config.stride = {1, 2, 3};
  config.padding = {0, 1, 2};
  config.output_padding = {1, 0, 2};
  config.dilation = {2, 1, 1};
  config.groups = 3;
  config.output_format = Format::NDHWC;
  EXPECT_EQ(ConvTranspose3d::output_shape(config), Dims({2, 12, 6, 4, 6}));
}

testing::AssertionResult refused(const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
  return refuses_plan<ConvTranspose3d>(config, {"conv_transpose3d: ", word}, kind);
}

TEST(ConvTranspose3d, RefusesBadParameters) {
  EXPECT_TRUE(refused(with(valid(), &Config::stride, {2, 0, 2}), "stride"));
  EXPECT_TRUE(refused(with(valid(), &Config::stride, INT64_MAX), "9223372036854775807"));
  EXPECT_TRUE(refused(with(valid(), &Config::dilation, 0), "dilation"));
  EXPECT_TRUE(refused(with(valid(), &Config::dilation, 3046875451), ""));
  EXPECT_TRUE(refused(with(valid(), &Config::padding, -1), "padding"));
  EXPECT_TRUE(refused(with(valid(), &Config::padding, 3), "no output"));
  EXPECT_TRUE(refused(with(valid(), &Config::output_padding, -1), "output_padding"));
  EXPECT_TRUE(refused(with(valid(), &Config::output_padding, {0, 0, 2}), "output_padding"));
  for (const int64_t groups : {0, -1, 4}) EXPECT_TRUE(refused(with(valid(), &Config::groups, groups), "groups"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_format, Format::NCHW), "NCHW"));
  EXPECT_TRUE(refused(with(valid(), &Config::output_format, Format::FRACTAL_Z_3D), "FRACTAL_Z_3D"));
  EXPECT_TRUE(refused(with(valid(), &Config::algorithm, ConvAlgorithm::winograd), "algorithm"));
  EXPECT_TRUE(refused(with(valid(), &Config::activation, {Activation::Kind::leaky_relu, INFINITY}), "slope"));
}

TEST(ConvTranspose3d, RefusesBadTensors) {
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {6, 3, 3, 3}}), "(6, 3, 3, 3)"));
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {2, 4, 3, 3, 3}}), "6 channels"));
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {2, 6, 3, 0, 3}}), "0"));
  EXPECT_TRUE(refused(with(valid(), &Config::weight, {f32, {6, 4, 2, 2}}), "(6, 4, 2, 2)"));
  EXPECT_TRUE(refused(with(valid(), &Config::weight, {f32, {6, 0, 2, 2, 2}}), "0"));
  EXPECT_TRUE(refused(with(valid(), &Config::bias, TensorDesc(f32, {6})), "bias"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 4, 6, 6, 7}}), "(2, 4, 6, 6, 6)"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 4, 6, 6, 6}, {864, 0, 36, 6, 1}}), "overlap"));
  EXPECT_TRUE(refused(with(valid(), &Config::weight, {i8, {6, 4, 2, 2, 2}}), "int8", Error::Kind::type));
}

TEST(ConvTranspose3d, AnAbsurdStrideOnOneVoxelCostsNothing) {
  const TestTensor x(f32, Array({1, 2, 1, 1, 1}, 1)), w(f32, Array({2, 1, 2, 2, 2}, 3)),
      y(TensorDesc(f32, {1, 1, 2, 2, 2}));
  ConvTranspose3d({.input = x.desc(), .weight = w.desc(), .output = y.desc(), .stride = 3046875451})
      .run({.input = x.view(), .weight = w.view(), .output = y.view()});
  EXPECT_TRUE(equal(y.read(), Array({1, 1, 2, 2, 2}, 6)));
}

}  // namespace
}  // namespace tilewright::test
