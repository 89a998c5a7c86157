// The shapes that have a route of their own, apart from Winograd's.
#include <algorithm>
#include <map>

#include "support/differential.h"
#include "support/problems/conv3d.h"

namespace tilewright::test {
namespace {

using std::int64_t;

Conv3dSpec depthwise(const Conv3dSpec& spec) {
  for_each_isa([&](Isa isa) { EXPECT_EQ(Conv3d(dense_config(spec, isa)).algorithm(), "depthwise"); });
  return spec;
}

Conv3dSpec with_non_finite_input(Conv3dSpec spec) {
  spec.data = Data::non_finite;
  spec.algorithm = ConvAlgorithm::direct;
  return spec;
}

TEST(Depthwise, SmallShapes) {
  check_conv3d(150, [](Random& random) { return depthwise(draw_depthwise_conv3d(random)); });
}

TEST(Depthwise, VolumesOfManyBoxes) {
  check_conv3d(4, [](Random& random) {
    const int64_t channels = random.integer(17, 35), stride = random.pick({1, 1, 2});
    return depthwise(draw_conv3d_spec(random, {1, channels, random.integer(5, 9), random.integer(14, 20), 45},
                                      {channels, 1, 3, 3, 3},
                                      {{stride, stride, stride}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, channels}));
  });
}

TEST(Depthwise, KernelsOfHundredsOfTaps) {
  check_conv3d(6, [](Random& random) {
    const int64_t channels = random.integer(2, 18), side = random.pick({7, 9, 11}), half = side / 2;
    return depthwise(draw_conv3d_spec(random, {1, channels, 4, 5, 9}, {channels, 1, side, side, side},
                                      {{1, 1, 1}, {half, half, half}, {half, half, half}, {1, 1, 1}, channels}));
  });
}

TEST(Depthwise, OneChannelWithALargeKernel) {
  for_each_seed(1, [](Random& random) {
    for (const Triple& kernel : {Triple{15, 15, 15}, Triple{3, 14, 21}, Triple{70, 22, 23}}) {
      Conv3dSpec spec{{1, 1, kernel[0] + 1, kernel[1] + 2, kernel[2] + 11}, {1, 1, kernel[0], kernel[1], kernel[2]}};
      spec.dense = true;
      spec.data = Data::small_integers;
      spec.algorithm = ConvAlgorithm::direct;
      check_problem(conv3d_problem(random, depthwise(spec)).problem, random);
    }
  });
}

/// Kernels then read the input and finish the output themselves.
Conv3dSpec in_float_rows(Random& random, Conv3dSpec spec) {
  spec = draw_fusions(random, spec);
  if (!random.one_in(4)) spec.input_norm.reset();
  spec.input_format = spec.output_format = Format::NDHWC;
  spec.dtype = DType::f32;
  spec.dense = !random.one_in(3);
  spec.algorithm = ConvAlgorithm::direct;
  return spec;
}

TEST(InPlace, DepthwiseOfEveryWidth) {
  check_conv3d(100, [](Random& random) {
    const int64_t channels = random.integer(2, 40), width = random.integer(1, 7), stride = random.pick({1, 2});
    const Triple padding{1, 1, random.integer(0, width)};
    return in_float_rows(
        random, draw_conv3d_spec(random, {2, channels, 3, 4, random.integer(width, 40)}, {channels, 1, 2, 3, width},
                                 {{1, stride, stride}, padding, padding, {1, 1, 1}, channels}));
  });
}

TEST(InPlace, SmallShapes) {
  check_conv3d(150, [](Random& random) { return in_float_rows(random, draw_small_conv3d(random)); });
}

TEST(InPlace, WindowsThatMostlyMeetPadding) {
  check_conv3d(40, [](Random& random) {
    const int64_t side = random.pick({3, 5}), dilation = random.pick({1, 2, 4}), channels = random.integer(6, 45);
    const int64_t reach = side / 2 * dilation + random.pick({0, 0, 3});
    const Shape input{random.integer(1, 3), channels, random.integer(1, 4), random.integer(1, 6), random.integer(1, 7)};
    Conv3dSpec spec = draw_conv3d_spec(
        random, input, {random.extent(20), channels, side, side, side},
        {{2, 1, random.pick({1, 3})}, {reach, reach, reach}, {reach, reach, reach}, {dilation, dilation, dilation}});
    spec.algorithm = ConvAlgorithm::direct;
    return random.one_in(3) ? spec : in_float_rows(random, spec);
  });
}

TEST(Depthwise, TapsAndWindowsFarApart) {
  check_conv3d(10, [](Random& random) {
    const int64_t channels = random.integer(2, 5), stride = random.pick({1, 9}), dilation = random.pick({1, 7, 12});
    const Triple padding{dilation, dilation, dilation};
    return depthwise(draw_conv3d_spec(random, {1, channels, 13, 14, 30}, {channels, 1, 3, 3, 3},
                                      {{stride, stride, stride}, padding, padding, padding, channels}));
  });
}

TEST(Depthwise, NanAndInfinityStayInTheirWindowsAndChannels) {
  check_conv3d(40, [](Random& random) { return depthwise(with_non_finite_input(draw_depthwise_conv3d(random))); });
}

TEST(FewChannels, SmallShapes) { check_conv3d(150, draw_few_channel_conv3d); }

TEST(FewChannels, FirstLayers) {
  check_conv3d(8, [](Random& random) {
    const int64_t channels = random.integer(1, 4), side = random.pick({3, 3, 7}), stride = side == 7 ? 2 : 1;
    const Triple padding{1, side / 2, side / 2};
    Conv3dSpec spec =
        draw_conv3d_spec(random, {1, channels, 3, random.integer(9, 14), random.integer(60, 80)},
                         {random.integer(16, 33), channels, 3, side, side}, {{1, stride, stride}, padding, padding});
    spec.input_format = random.pick({Format::NCDHW, Format::NCDHW, Format::NDHWC});
    return spec;
  });
}

TEST(FewChannels, NanAndInfinityStayInTheirWindows) {
  check_conv3d(40, [](Random& random) { return with_non_finite_input(draw_few_channel_conv3d(random)); });
}

TEST(ChannelsFirst, SmallShapes) {
  int drawn = 0;
  std::map<Isa, int> planar;
  check_problems(150, [&](Random& random) {
    Problem problem = conv3d_problem(random, draw_planar_conv3d(random)).problem;
    for_each_isa([&](Isa isa) { planar[isa] += problem.plan(isa).plan.algorithm() == "planar" ? 1 : 0; });
    ++drawn;
    return problem;
  });
  // A run of one seed, to repeat a failure, need not reach the route.
  for (const auto& [isa, count] : planar) EXPECT_GE(count, drawn / 15) << name_of(isa);
}

TEST(ChannelsFirst, LayersOfManyBoxes) {
  const std::vector<Conv3dSpec> layers{
      {{1, 2, 2, 3, 610}, {5, 2, 3, 3, 3}},                  // long lines
      {{1, 1, 11, 21, 40}, {3, 1, 3, 3, 3}},                 // deep boxes
      {{2, 3, 1, 9, 32}, {110, 3, 1, 3, 3}},                 // many output channels
      {{1, 30, 3, 6, 34}, {2, 30, 3, 3, 3}},                 // long sums
      {{2, 300, 2, 20, 33}, {3, 300, 1, 1, 1}},              // pointwise
      {{1, 3, 10, 70, 9}, {3, 1, 3, 3, 3}, {.groups = 3}},   // depthwise, with many lines
      {{1, 2, 3, 5, 530}, {2, 1, 3, 5, 5}, {.groups = 2}}};  // depthwise, with long ones
  for_each_seed(2, [&](Random& random) {
    for (Conv3dSpec spec : layers) {
      for (int axis = 0; axis < 3; ++axis)
        spec.params.pad_before[axis] = spec.params.pad_after[axis] = spec.weight[2 + axis] / 2;
      spec.algorithm = ConvAlgorithm::direct;
      spec.dense = true;
      check_problem(conv3d_problem(random, spec).problem, random);
    }
  });
}

TEST(ChannelsFirst, NanAndInfinityStayInTheirWindows) {
  check_conv3d(50, [](Random& random) { return with_non_finite_input(draw_planar_conv3d(random)); });
}

// Such an output may be written with stores that pass the caches, which need aligned addresses.
TEST(ChannelsFirst, AnOutputOfOver16Megabytes) {
  for_each_seed(1, [](Random& random) {
    for (const Shape& input : {Shape{1, 2, 24, 64, 96}, Shape{1, 2, 32, 61, 75}}) {
      const Conv3dSpec spec{input, {30, 2, 1, 1, 1}};
      const TestTensor x(DType::f32, random.integers(input, -3, 3)), w(DType::f32, random.integers(spec.weight, -3, 3));
      const Array expected = reference::conv3d(x.read(), w.read(), {}, {});
      const TestTensor rounded(DType::f32, expected);
      TestTensor y(rounded.desc());
      const auto* right = static_cast<const float*>(rounded.data());
      for_each_isa([&](Isa isa) {
        y.poison();
        Conv3d(dense_config(spec, isa)).run({.input = x.view(), .weight = w.view(), .output = y.view()});
        EXPECT_TRUE(std::equal(right, right + expected.size(), static_cast<const float*>(y.data())));
      });
    }
  });
}

TEST(KernelIsStride, PointwiseAndPatchEmbedding) {
  check_conv3d(50, [](Random& random) {
    const Triple side = random.pick<Triple>({{1, 1, 1}, {1, 1, 1}, {2, 2, 2}, {2, 4, 4}, {1, 3, 2}});
    const int64_t channels = random.one_in(2) ? random.integer(1, 4) : random.extent(70);
    Shape input{random.integer(1, 2), channels};
    // The input may end in a part of a window.
    for (int axis = 0; axis < 3; ++axis) input.push_back(random.integer(side[axis], side[axis] * (axis == 2 ? 20 : 4)));
    return draw_conv3d_spec(random, input, {random.extent(70), channels, side[0], side[1], side[2]}, {.stride = side});
  });
}

}  // namespace
}  // namespace tilewright::test
