#include "support/problems/conv3d.h"

#include "support/differential.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Format;
using Config = Conv3dConfig;

TEST(Conv3d, SmallShapes) { check_conv3d(500, draw_small_conv3d); }

TEST(Conv3d, LargeShapes) { check_conv3d(21, draw_large_conv3d); }

TEST(Conv3d, FewOutputsInFloat16) { check_conv3d(60, draw_few_output_conv3d); }

TEST(Conv3d, OnlyAPlanThatPacksForItsSizeHasAKeyOfItsOwn) {
  for_each_isa([](Isa isa) {
    const auto plan = [isa](std::int64_t batch, bool packs_for_size) {
      return Conv3d({.input = {f16, {batch, 64, 1, 1, 1}},
                     .weight = {f16, {64, 64, 1, 1, 1}},
                     .output = {f16, {batch, 64, 1, 1, 1}},
                     .algorithm = ConvAlgorithm::direct,
                     .isa = isa,
                     .packs_for_size = packs_for_size});
    };
    EXPECT_EQ(plan(1, false).packing_key(), plan(50, false).packing_key());
    EXPECT_EQ(plan(50, true).packing_key(), plan(50, false).packing_key());
    if (isa != Isa::avx2 && isa != Isa::avx512) return;
    EXPECT_NE(plan(1, true).packing_key(), plan(1, false).packing_key());
    EXPECT_EQ(plan(1, true).packed_bytes(), 64 * 64 * 2);
  });
}

TEST(Conv3d, EveryCombinationOfFormats) {
  for_each_seed(2, [](Random& random) {
    for (const Format input : {NCDHW, NDHWC, NDC1HWC0}) {
      for (const Format weight : {NCDHW, NDHWC, FRACTAL_Z_3D}) {
        for (const Format output : {NCDHW, NDHWC, NDC1HWC0}) {
          Conv3dSpec spec = draw_small_conv3d(random);
          spec.input_format = input;
          spec.weight_format = weight;
          spec.output_format = output;
          check_problem(conv3d_problem(random, spec).problem, random);
        }
      }
    }
  });
}

// These are the shapes for which there are other algorithms than the direct one.
TEST(Conv3d, KernelsOfThreeAtStrideOne) {
  check_conv3d(30, [](Random& random) {
    const std::int64_t channels = random.integer(16, 48), depth = random.pick({1, 3}), pad = random.integer(0, 1);
    const Shape input{1, channels, random.integer(3, 5), random.integer(3, 9), random.integer(3, 14)};
    return draw_conv3d_spec(random, input, {random.integer(16, 48), channels, depth, 3, 3},
                            {.pad_before = {pad, pad, pad}, .pad_after = {pad, 1, pad}});
  });
}

TEST(Conv3d, DirectSpreadsNanAndInfinityOverTheirWindowsOnly) {
  check_conv3d(120, [](Random& random) {
    Conv3dSpec spec = draw_small_conv3d(random);
    spec.data = Data::non_finite;
    spec.algorithm = ConvAlgorithm::direct;
    return spec;
  });
}

TEST(Conv3d, OutputOfWidthOneWithAStride) {
  check_conv3d(30, [](Random& random) {
    const std::int64_t channels = random.extent(20), kernel = random.integer(1, 3), stride = random.integer(2, 4);
    const Shape input{1, channels, 3, random.integer(3, 20), kernel + random.integer(0, stride - 1)};
    return draw_conv3d_spec(random, input, {random.extent(20), channels, 2, 3, kernel}, {.stride = {1, 2, stride}});
  });
}

TEST(Conv3d, EmptyBatch) {
  check_conv3d(10, [](Random& random) {
    Conv3dSpec spec = draw_small_conv3d(random);
    spec.input[0] = 0;
    return spec;
  });
}

Config valid() {
  return {.input = {f32, {2, 6, 5, 5, 5}}, .weight = {f32, {4, 6, 3, 3, 3}}, .output = {f32, {2, 4, 3, 3, 3}}};
}

TEST(Conv3d, InfersTheLogicalOutputShape) {
  Config config = valid();
  config.stride = {1, 2, 3};
  config.padding = {Size3(0, 1, 2), Size3(1, 3, 5)};
  config.dilation = {2, 1, 1};
  config.output_format = NDC1HWC0;
  EXPECT_EQ(Conv3d::output_shape(config), Dims({2, 4, 2, 4, 4}));
}

TEST(Conv3d, SamePaddingPutsTheOddZeroAfter) {
  const Padding3 padding = Padding3::same({1, 4, 3}, {5, 1, 2});
  EXPECT_EQ(padding.before, Size3(0, 1, 2));
  EXPECT_EQ(padding.after, Size3(0, 2, 2));
}

TEST(Conv3d, NamesTheDirectAlgorithm) {
  const Config strided{.input = {f32, {1, 16, 5, 5, 5}},
                       .weight = {f32, {16, 16, 3, 3, 3}},
                       .output = {f32, {1, 16, 2, 2, 2}},
                       .stride = 2};
  EXPECT_EQ(Conv3d(strided).algorithm(), "direct");
}

testing::AssertionResult refused(const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
  return refuses_plan<Conv3d>(config, {"conv3d: ", word}, kind);
}

TEST(Conv3d, RefusesBadParameters) {
  EXPECT_TRUE(refused(with(valid(), &Config::stride, {1, 0, 1}), "stride"));
  EXPECT_TRUE(refused(with(valid(), &Config::stride, -1), "stride"));
  EXPECT_TRUE(refused(with(valid(), &Config::dilation, 0), "dilation"));
  EXPECT_TRUE(refused(with(valid(), &Config::dilation, 3), "kernel"));
  EXPECT_TRUE(refused(with(valid(), &Config::dilation, INT64_MAX), "9223372036854775807"));
  EXPECT_TRUE(refused(with(valid(), &Config::padding, -1), "padding"));
  EXPECT_TRUE(refused(with(valid(), &Config::padding, INT64_MAX), "9223372036854775807"));
  for (const std::int64_t groups : {0, -1, 2, 3})
    EXPECT_TRUE(refused(with(valid(), &Config::groups, groups), "groups"));
  EXPECT_TRUE(refused(with(valid(), &Config::input_format, NCHW), "NCHW"));
  EXPECT_TRUE(refused(with(valid(), &Config::output_format, FRACTAL_Z_3D), "FRACTAL_Z_3D"));
  EXPECT_TRUE(refused(with(valid(), &Config::weight_format, FRACTAL_Z_3D), "shape"));
}

TEST(Conv3d, RefusesBadTensors) {
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {6, 5, 5, 5}}), "(6, 5, 5, 5)"));
  EXPECT_TRUE(refused(with(valid(), &Config::input, {f32, {2, 7, 5, 5, 5}}), "7"));
  EXPECT_TRUE(refused(with(valid(), &Config::weight, {f32, {4, 6, 3, 0, 3}}), "0"));
  EXPECT_TRUE(refused(with(valid(), &Config::bias, TensorDesc(f32, {6})), "bias"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 4, 3, 3, 4}}), "(2, 4, 3, 3, 3)"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f32, {2, 4, 3, 3, 3}, {108, 0, 9, 3, 1}}), "overlap"));
  EXPECT_TRUE(refused(with(valid(), &Config::input, {i8, {2, 6, 5, 5, 5}}), "int8", Error::Kind::type));
  EXPECT_TRUE(refused(with(valid(), &Config::bias, TensorDesc(i32, {4})), "int32", Error::Kind::type));
  const Config no_channels = with(valid(), &Config::input, {f32, {2, 0, 5, 5, 5}});
  EXPECT_TRUE(refused(with(no_channels, &Config::weight, {f32, {4, 0, 3, 3, 3}}), "0"));
}

}  // namespace
}  // namespace tilewright::test
