// Faults that users have met in other libraries, each as a small input whose result is known without a reference. The
// operators' own files hold the int8 extremes, the uncalibrated scales and the validation faults.
#include <algorithm>
#include <cstring>

#include "reference/matmul.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

TestTensor ones(const Shape& shape, DType dtype = f32) { return {dtype, Array(shape, 1)}; }

/// Fills in the tensors of `config`, and runs it.
Array convolve(const ConstTensor& x, const ConstTensor& w, Conv3dConfig config) {
  config.input = x.desc();
  config.weight = w.desc();
  config.output = {f32, Conv3d::output_shape(config)};
  config.algorithm = ConvAlgorithm::direct;
  const TestTensor y(config.output);
  Conv3d(config).run({.input = x, .weight = w, .output = y.view()});
  return y.read();
}

Array multiply(const ConstTensor& a, const ConstTensor& b, Isa isa) {
  MatmulConfig config{.a = a.desc(), .b = b.desc(), .isa = isa};
  config.output = {a.desc().dtype, Matmul::output_shape(config)};
  const TestTensor y(config.output);
  Matmul(config).run({.a = a, .b = b, .output = y.view()});
  return y.read();
}

/// What ones convolved with ones give: `channels` times the taps that fall inside the input.
Array tap_counts(const Shape& output, const Shape& input, int64_t kernel, const Size3& padding, int64_t channels) {
  Array counts(output);
  Shape index(5);
  for (double& count : counts.values) {
    count = static_cast<double>(channels);
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t first = index[2 + axis] - padding[axis];
      count *= static_cast<double>(std::min(first + kernel, input[2 + axis]) - std::max<int64_t>(first, 0));
    }
    reference::advance(index, output);
  }
  return counts;
}

TEST(HardCases, LargeKernelNeedsNoIm2colBuffer) {
  const Shape shape{1, 1, 64, 64, 64};
  const TestTensor x = ones(shape), w = ones({1, 1, 15, 15, 15});
  const Conv3dConfig config{.input = x.desc(), .weight = w.desc(), .output = x.desc(), .padding = Padding3::same(15)};
  for_each_isa(
      [&](Isa isa) { EXPECT_LE(Conv3d(with(config, &Conv3dConfig::isa, isa)).workspace(Threads(2)).most, 8U << 20); });
  const Array y = convolve(x.view(), w.view(), config);
  EXPECT_EQ(y.at({0, 0, 32, 32, 32}), 3375);
  EXPECT_EQ(y.at({0, 0, 0, 0, 0}), 512);
  EXPECT_TRUE(equal(y, tap_counts(shape, shape, 15, 7, 1)));
}

TEST(HardCases, PaddingThatDiffersByAxis) {
  const Shape shape{1, 96, 6, 60, 104};
  const Array y = convolve(ones(shape).view(), ones({96, 96, 3, 3, 3}).view(), {.padding = {0, 1, 1}});
  ASSERT_TRUE(equal(y, tap_counts({1, 96, 4, 60, 104}, shape, 3, {0, 1, 1}, 96)));
  EXPECT_EQ(y.at({0, 50, 2, 30, 50}), 2592);
}

TEST(HardCases, GroupsBetweenOneAndTheChannels) {
  for_each_isa([](Isa isa) {
    EXPECT_TRUE(equal(convolve(ones({1, 8, 3, 3, 3}).view(), ones({8, 4, 3, 3, 3}).view(), {.groups = 2, .isa = isa}),
                      Array({1, 8, 1, 1, 1}, 108)));
  });
}

TEST(HardCases, TransposedConvolution) {
  const TestTensor x = ones({1, 32, 4, 4, 4}), w = ones({32, 16, 2, 2, 2});
  for_each_isa([&](Isa isa) {
    ConvTranspose3dConfig config{.input = x.desc(), .weight = w.desc(), .stride = 2, .isa = isa};
    config.output = {f32, ConvTranspose3d::output_shape(config)};
    const TestTensor y(config.output);
    ConvTranspose3d(config).run({.input = x.view(), .weight = w.view(), .output = y.view()});
    EXPECT_TRUE(equal(y.read(), Array({1, 16, 8, 8, 8}, 32)));
  });
}

TEST(HardCases, AbsurdDilationOrStride) {
  constexpr int64_t absurd = 3046875451;
  const TestTensor x = ones({1, 2, 4, 4, 4}), point = ones({1, 2, 1, 1, 1}), cube = ones({1, 2, 3, 3, 3});
  EXPECT_TRUE(refuses([&] { convolve(x.view(), cube.view(), {.dilation = absurd}); }, {"conv3d: "}));
  const auto right_or_refused = [&](const TestTensor& w, const Conv3dConfig& config, const Array& expected) {
    try {
      EXPECT_TRUE(equal(convolve(x.view(), w.view(), config), expected));
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("conv3d: ")) << error.what();
    }
  };
  right_or_refused(point, {.dilation = absurd}, Array({1, 1, 4, 4, 4}, 2));
  right_or_refused(cube, {.padding = absurd, .dilation = absurd}, Array({1, 1, 4, 4, 4}, 2));
  right_or_refused(cube, {.stride = absurd}, Array({1, 1, 1, 1, 1}, 54));
}

/// Two channels of 3 x 4 x 5 floats that lie more than 4 GiB apart, and their dense copy.
class FarApart : public testing::Test {
 protected:
  static constexpr int64_t channel = 60, channel_stride = (1LL << 30) + 77;

  FarApart() {
    for (int c = 0; c < 2; ++c) {
      std::memcpy(static_cast<float*>(far.data()) + c * channel_stride, static_cast<float*>(dense.data()) + c * channel,
                  channel * sizeof(float));
    }
  }

  Random random{0};
  TestTensor dense{f32, random.integers({1, 2, 3, 4, 5}, -9, 9)};
  GuardedBuffer memory{(channel_stride + channel) * sizeof(float)};
  Tensor far{memory.bytes().data(), {f32, dense.desc().shape, {0, channel_stride, 20, 5, 1}}};
};

TEST_F(FarApart, Conv3dReadsAndWritesThem) {
  const TestTensor w(f32, random.integers({2, 2, 3, 3, 3}, -3, 3)), copy(dense.desc());
  const Array expected = convolve(dense.view(), w.view(), {.padding = 1});
  for_each_isa([&](Isa isa) { EXPECT_TRUE(equal(convolve(far, w.view(), {.padding = 1, .isa = isa}), expected)); });
  Conv3d({.input = dense.desc(), .weight = w.desc(), .output = far.desc(), .padding = 1})
      .run({.input = dense.view(), .weight = w.view(), .output = far});
  TransData({.input = far.desc(), .output = copy.desc()}).run({far, copy.view()});
  EXPECT_TRUE(close(copy.read(), expected, tolerance(f32)));
}

TEST_F(FarApart, EveryOtherRouteThroughAVolumeReadsAndWritesThem) {
  const TestTensor w(f32, random.reals({2, 2, 3, 3, 3})), depthwise(f32, random.reals({2, 1, 3, 3, 3}));
  // Each step writes the far tensor or its dense twin, and the next one reads it.
  const auto chain = [&](const Tensor& x, Isa isa) {
    const TestTensor y(dense.desc());
    const auto there_and_back = [&](const auto& step) {
      step(x, y.view());
      step(y.view(), x);
    };
    there_and_back([&](const Tensor& from, const Tensor& to) {
      Conv3d({.input = from.desc(),
              .weight = w.desc(),
              .output = to.desc(),
              .padding = 1,
              .algorithm = ConvAlgorithm::winograd,
              .isa = isa})
          .run({.input = from, .weight = w.view(), .output = to});
    });
    there_and_back([&](const Tensor& from, const Tensor& to) {
      Conv3d({.input = from.desc(),
              .weight = depthwise.desc(),
              .output = to.desc(),
              .padding = 1,
              .groups = 2,
              .isa = isa})
          .run({.input = from, .weight = depthwise.view(), .output = to});
    });
    there_and_back([&](const Tensor& from, const Tensor& to) {
      ConvTranspose3d({.input = from.desc(), .weight = w.desc(), .output = to.desc(), .padding = 1, .isa = isa})
          .run({.input = from, .weight = w.view(), .output = to});
    });
    GroupNorm({.input = x.desc(), .output = x.desc(), .isa = isa}).run({.input = x, .output = x});
    TransData({.input = x.desc(), .output = y.desc()}).run({x, y.view()});
    return y.read();
  };
  for_each_isa([&](Isa isa) { EXPECT_TRUE(close(chain(far, isa), chain(dense.view(), isa), tolerance(f32))); });
}

TEST_F(FarApart, MatmulReadsThemAsRowsAndAsDepth) {
  const ConstTensor rows(far.data(), {f32, {2, channel}, {channel_stride, 1}});
  const ConstTensor columns(far.data(), rows.desc().permuted({1, 0}));
  const Array matrix = reference::reshape(dense.read(), {2, channel});
  for_each_isa([&](Isa isa) {
    EXPECT_TRUE(equal(multiply(rows, columns, isa), reference::batch_matmul(matrix, matrix, false, true)));
    EXPECT_TRUE(equal(multiply(columns, rows, isa), reference::batch_matmul(matrix, matrix, true, false)));
  });
}

TEST_F(FarApart, TransDataReadsThem) {
  for_each_isa([&](Isa isa) {
    const TestTensor y(TensorDesc(f32, {1, 3, 4, 5, 2}));
    TransData({far.desc(), y.desc(), Format::NCDHW, Format::NDHWC, {}, 1, isa}).run({far, y.view()});
    EXPECT_TRUE(equal(y.read(), reference::transpose(dense.read(), {0, 2, 3, 4, 1})));
  });
}

TEST(HardCases, BroadcastOperandIsPackedOnce) {
  const TestTensor a = ones({256, 1, 256}, bf16), b = ones({256, 256}, bf16);
  const ConstTensor repeated(b.data(), {bf16, {256, 256, 256}, {0, 256, 1}});
  for_each_isa([&](Isa isa) {
    EXPECT_TRUE(equal(multiply(a.view(), repeated, isa), Array({256, 1, 256}, 256)));
    const auto packed_size = [&](const ConstTensor& weight) {
      return Matmul({.a = a.desc(), .b = weight.desc(), .output = a.desc(), .isa = isa}).pack(weight).size_bytes();
    };
    EXPECT_EQ(packed_size(repeated), packed_size(b.view()));
  });
}

TEST(HardCases, HalfTypesAtOneThousandCubed) {
  // Every eleventh row is checked, which meets each position in a register tile.
  Random random(0);
  for (const DType dtype : {f16, bf16}) {
    const TestTensor a(dtype, random.reals({1000, 1000})), b(dtype, random.reals({1000, 1000}));
    const auto some_rows = [](const Array& matrix) {
      Array rows({91, 1000});
      for (int64_t i = 0; i < rows.size(); ++i) rows[i] = matrix[(i / 1000 * 11 + 9) * 1000 + i % 1000];
      return rows;
    };
    const Array expected = reference::matmul(some_rows(a.read()), b.read());
    for_each_isa(
        [&](Isa isa) { EXPECT_TRUE(close(some_rows(multiply(a.view(), b.view(), isa)), expected, tolerance(dtype))); });
  }
}

TEST(HardCases, EveryOtherElementTimesItself) {
  TestTensor view(TensorDesc(f32, {150, 150}, {600, 2}));
  view.write(Random(0).reals({150, 150}));
  const TestTensor dense(f32, view.read());
  for_each_isa([&](Isa isa) {
    const Array y = multiply(view.view(), view.view(), isa);
    EXPECT_TRUE(equal(y, multiply(dense.view(), dense.view(), isa)));
    EXPECT_TRUE(close(y, reference::matmul(dense.read(), dense.read()), tolerance(f32)));
  });
}

TEST(HardCases, AdjointFlagHoldsOnASecondRun) {
  const TestTensor lhs(f32, Array({2, 2}, {1, 2, 3, 4})), rhs(f32, Array({2, 2}, {5, 6, 7, 8}));
  for_each_isa([&](Isa isa) {
    const BatchMatmul plan({lhs.desc(), rhs.desc(), lhs.desc(), false, true, isa});
    const GuardedBuffer workspace(plan.workspace().most);
    for (int run = 0; run < 2; ++run) {
      const TestTensor y(lhs.desc());
      plan.run({lhs.view(), rhs.view(), y.view()}, workspace.bytes());
      EXPECT_TRUE(equal(y.read(), Array({2, 2}, {17, 23, 39, 53})));
      std::ranges::fill(workspace.bytes(), std::byte{0xFF});
    }
  });
}

TEST(HardCases, OnlyAPackedWeightIgnoresLaterChanges) {
  const TestTensor x = ones({3, 8}), y(TensorDesc(f32, {3, 5}));
  TestTensor w = ones({8, 5});
  const Matmul plan({.a = x.desc(), .b = w.desc(), .output = y.desc()});
  const auto result = [&](const Weight& weight) {
    plan.run({.a = x.view(), .b = weight, .output = y.view()});
    return y.read();
  };
  const PackedWeight packed = plan.pack(w.view());
  EXPECT_TRUE(equal(result(w.view()), Array({3, 5}, 8)));
  w.write(Array({8, 5}, 2));
  EXPECT_TRUE(equal(result(w.view()), Array({3, 5}, 16)));
  EXPECT_TRUE(equal(result(packed), Array({3, 5}, 8)));
}

TEST(HardCases, NzOffTheBlockSize) {
  const Array values = Random(0).integers({17, 18}, 1, 2000);
  const TestTensor x(f16, values), nz(TensorDesc(f16, stored_shape(Format::FRACTAL_NZ, {17, 18}))), back(x.desc());
  ASSERT_EQ(nz.desc().shape, Dims({2, 2, 16, 16}));
  TransData({x.desc(), nz.desc(), Format::ND, Format::FRACTAL_NZ}).run({x.view(), nz.view()});
  EXPECT_EQ(nz.read()[561], values.at({3, 17}));
  EXPECT_EQ(std::ranges::count(nz.bits(), 0U), 1024 - 17 * 18);
  TransData({nz.desc(), back.desc(), Format::FRACTAL_NZ, Format::ND}).run({nz.view(), back.view()});
  EXPECT_TRUE(equal(back.read(), values));
}

TEST(HardCases, NoVendorLimitOnBatchTimesDepth) {
  const TestTensor x1 = ones({4, 128, 512}, f16), x2 = ones({128, 512, 128}, f16);
  for_each_isa([&](Isa isa) {
    const TestTensor y(TensorDesc(f16, {4, 128, 128}));
    TransposeBatchMatmul({.x1 = x1.desc(), .x2 = x2.desc(), .output = y.desc(), .perm_x1 = {1, 0, 2}, .isa = isa})
        .run({.x1 = x1.view(), .x2 = x2.view(), .output = y.view()});
    EXPECT_TRUE(equal(y.read(), Array({4, 128, 128}, 512)));
  });
}

TEST(HardCases, ShiftBringsTokenThreeThreeFirst) {
  // Every other token is constant, so it normalises to zero. This one normalises to -1, 1, 1, -1, ...
  Array map({1, 56, 56, 96}), first_channel({288, 96});
  for (int64_t c = 0; c < 96; ++c) map.at({0, 3, 3, c}) = c % 4 == 1 || c % 4 == 2 ? 5 : -5;
  first_channel.at({0, 0}) = 1;
  const TestTensor x(f32, map), one = ones({96}), zero(f32, Array({96})), w(i8, first_channel), dequant = ones({288});
  const TestTensor q(TensorDesc(f32, {64, 3, 49, 32})), k(q.desc()), v(q.desc());
  const SwinLnQkvQuant plan({x.desc(),
                             one.desc(),
                             zero.desc(),
                             w.desc(),
                             {},
                             one.desc(),
                             zero.desc(),
                             dequant.desc(),
                             q.desc(),
                             k.desc(),
                             v.desc(),
                             3,
                             56,
                             7,
                             3});
  plan.run({x.view(),
            one.view(),
            zero.view(),
            w.view(),
            {},
            one.view(),
            zero.view(),
            dequant.view(),
            q.view(),
            k.view(),
            v.view()});
  Array expected({64, 3, 49, 32});
  expected[0] = -1;
  EXPECT_TRUE(equal(q.read(), expected));
}

}  // namespace
}  // namespace tilewright::test
