// The plans for 2-D convolution, resampling and the pointwise operators, on their own. Random graphs cover their shapes
// and strides.
#include <algorithm>
#include <cmath>

#include "reference/activation.h"
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/norm.h"
#include "reference/resample.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

using enum DType;

Array deep(const Array& x) { return reshape(x, {x.shape[0], x.shape[1], 1, x.shape[2], x.shape[3]}); }
Array flat(const Array& x) { return reshape(x, {x.shape[0], x.shape[1], x.shape[3], x.shape[4]}); }

TEST(Conv2d, GivesTheFloat64Result) {
  for_each_seed(60, [](Random& random) {
    const PadMode mode = random.pick({PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular});
    const std::int64_t stride = random.integer(1, 2), groups = random.pick({1, 2});
    const TestTensor x = random.input(f32, random.reals({2, 32, 9, 21})), bias = random.input(f32, random.reals({24}));
    const TestTensor weight = random.input(f32, random.reals({24, 32 / groups, 3, 3}));
    Conv2dConfig config{x.desc(), weight.desc(), bias.desc(), {}, {1, stride}, {1, 2}, 1, groups, Sizes{0, 1}, mode};
    const Shape shape = to_shape(Conv2d::output_shape(config));
    const TestTensor residual = random.input(f32, random.reals(shape)), y = random.output(f32, shape);
    config.output = y.desc();
    config.residual = residual.desc();
    config.activation = Activation::Kind::elu;
    const Conv2d conv(config);
    const PackedWeight packed = conv.pack(weight.view());
    conv.run(
        {x.view(), random.one_in(2) ? Weight(packed) : Weight(weight.view()), bias.view(), y.view(), residual.view()});

    const Array padded = pad(pad(x.read(), 2, mode, 1, 0), 3, mode, 2, 1), added = residual.read();
    Array expected =
        flat(conv3d(deep(padded), deep(weight.read()), bias.read(), {.stride = {1, 1, stride}, .groups = groups}));
    for (std::int64_t i = 0; i < expected.size(); ++i) expected[i] += added[i];
    EXPECT_TRUE(close(y.read(), activate(expected, config.activation), tolerance(f32)));
  });
}

TEST(ConvTranspose2d, GivesTheFloat64Result) {
  for_each_seed(20, [](Random& random) {
    const TestTensor x = random.input(f32, random.reals({2, 6, 5, 7})),
                     weight = random.input(f32, random.reals({6, 4, 3, 2}));
    const TestTensor y = random.output(bf16, {2, 8, 10, 14});
    ConvTranspose2d({x.desc(), weight.desc(), {}, y.desc(), 2, {1, 0}, {1, 0}, 1, 2})
        .run({x.view(), weight.view(), {}, y.view()});
    const Array expected =
        conv_transpose3d(deep(x.read()), deep(weight.read()), {}, {{1, 2, 2}, {0, 1, 0}, {0, 1, 0}, {1, 1, 1}, 2});
    EXPECT_TRUE(close(y.read(), flat(expected), tolerance(bf16)));
  });
}

TEST(Conv2d, Refuses) {
  const Conv2dConfig config{{f32, {1, 2, 5, 5}}, {f32, {3, 2, 3, 3}}, {}, {f32, {1, 3, 3, 3}}};
  EXPECT_TRUE(refuses_plan<Conv2d>(with(config, &Conv2dConfig::input, {f32, {1, 2, 1, 5, 5}}),
                                   {"conv2d: input must have 4 axes"}));
  EXPECT_TRUE(refuses_plan<Conv2d>(with(config, &Conv2dConfig::padding, 1), {"output must have shape (1, 3, 5, 5)"}));
  EXPECT_TRUE(refuses_plan<Conv2d>(with(config, &Conv2dConfig::stride, {1, 1, 1}), {"1 or 2 values"}));
}

Array resampled(const Array& values, const Resampling& how, Isa isa = Isa::automatic) {
  const TestTensor x(f32, values), y(TensorDesc(f32, Resample::output_shape({x.desc(), how})));
  Resample({.input = x.desc(), .resampling = how, .output = y.desc(), .isa = isa}).run({x.view(), y.view()});
  return y.read();
}

Array line(const std::vector<double>& values) { return {{1, 1, std::ssize(values)}, values}; }

TEST(Resample, KnownValues) {
  const Array x = line({1, 2, 4, 8});
  EXPECT_TRUE(equal(resampled(x, Pooling{.kernel = 3, .stride = 2, .ceil_mode = true}), line({4, 8})));
  EXPECT_TRUE(equal(resampled(x, Pooling{PoolKind::average, 2, 2, 1}), line({0.5, 3, 4})));
  EXPECT_TRUE(equal(resampled(x, Pooling{PoolKind::average, 2, 2, 1, 1, false, false}), line({1, 3, 8})));
  EXPECT_TRUE(equal(resampled(x, AdaptivePooling{.size = 3}), line({1.5, 3, 6})));
  EXPECT_TRUE(equal(resampled(x, Resizing{.size = 3}), line({1, 2, 4})));
  EXPECT_TRUE(equal(resampled(x, Resizing{ResizeMode::nearest_exact, 3}), line({1, 4, 8})));
  EXPECT_TRUE(equal(resampled(line({0, 4}), Resizing{ResizeMode::linear, 4}), line({0, 1, 3, 4})));
  EXPECT_TRUE(equal(resampled(line({0, 4}), Resizing{ResizeMode::linear, 5, true}), line({0, 1, 2, 3, 4})));
  EXPECT_TRUE(equal(resampled(x, Padding{2, 1, PadMode::reflect}), line({4, 2, 1, 2, 4, 8, 4})));
  EXPECT_TRUE(equal(resampled(x, Padding{2, 1, PadMode::circular}), line({4, 8, 1, 2, 4, 8, 1})));
  EXPECT_TRUE(equal(resampled(x, Padding{-1, 1, PadMode::constant, 7}), line({2, 4, 8, 7})));
}

TEST(Resample, NanAndInfinityStayInTheirWindows) {
  for_each_isa([](Isa isa) {
    const Array x = line({NAN, 1, 2, NAN, -HUGE_VAL, -HUGE_VAL, 3, HUGE_VAL});
    EXPECT_TRUE(equal(resampled(x, Pooling{}, isa), line({NAN, NAN, -HUGE_VAL, HUGE_VAL})));
    EXPECT_TRUE(equal(resampled(x, Pooling{PoolKind::average}, isa), line({NAN, NAN, -HUGE_VAL, HUGE_VAL})));
    EXPECT_TRUE(equal(resampled(x, Padding{}, isa), x));
    EXPECT_TRUE(equal(resampled(line({5}), Pooling{.padding = 1, .dilation = 2}, isa), line({-HUGE_VAL})));
  });
}

TEST(Resample, ALongAverageDoesNotDrift) {
  for (const Shape& shape : {Shape{1, 1, 1, 1, 1 << 21}, Shape{1, 1, 1 << 18, 1, 1}, Shape{1, 1, 128, 128, 128}}) {
    EXPECT_NEAR(resampled(Array(shape, 0.7), AdaptivePooling{})[0], 0.7, 0.7 * 5e-6);
  }
}

TEST(Resample, Refuses) {
  const auto refuses_how = [](const Resampling& how, std::string_view words) {
    return refuses([&] { Resample::output_shape({{f32, {1, 2, 4, 4}}, how}); }, {"resample: ", words});
  };
  EXPECT_TRUE(refuses_how(Pooling{.kernel = 0}, "kernel must be from 1"));
  EXPECT_TRUE(refuses_how(Pooling{.padding = 2}, "half the kernel"));
  EXPECT_TRUE(refuses_how(Pooling{.kind = PoolKind::average, .dilation = 2}, "dilation of 1"));
  EXPECT_TRUE(refuses_how(AdaptivePooling{.size = 0}, "size must be from 1"));
  EXPECT_TRUE(refuses_how(Resizing{.align_corners = true}, "only for linear"));
  EXPECT_TRUE(refuses_how(Padding{-3, -2}, "cannot be padded"));
  EXPECT_TRUE(refuses_how(Padding{5, 0, PadMode::circular}, "from 0 to 4"));
  EXPECT_TRUE(refuses_plan<Resample>(ResampleConfig{{f32, {4, 4}}}, {"spatial axes"}));
}

TEST(Pointwise, MixesTypesAndWorksInPlace) {
  const TestTensor a(bf16, Array({2, 3}, {-1, 2, -3, 4, -5, 6})), b(f16, Array({2, 1}, {0.5, -2}));
  Pointwise({a.desc(), b.desc(), a.desc(), BinaryOp::prelu}).run({a.view(), b.view(), a.view()});
  EXPECT_TRUE(equal(a.read(), Array({2, 3}, {-0.5, 2, -1.5, 4, 10, 6})));
  EXPECT_TRUE(
      refuses_plan<Pointwise>(PointwiseConfig{a.desc(), TensorDesc(f32, {2}), a.desc()}, {"pointwise: ", "broadcast"}));
}

TEST(ChannelNorm, LongRowsAndLargeMeans) {
  Random random(1);
  for (const bool rms : {false, true}) {
    const TestTensor x(f32, random.reals({3, 40000, 2}, 999, 1001)), y(x.desc());
    ChannelNorm({.input = x.desc(), .output = y.desc(), .rms = rms}).run({.input = x.view(), .output = y.view()});
    EXPECT_TRUE(close(y.read(), normalize_along(x.read(), 1, rms, 1e-5), tolerance(f32)));
  }
}

// Rows whose mean is large beside their spread are measured a second time. The last kind overflows a sum of squares.
TEST(ChannelNorm, EachRowIsRightWhateverItsNeighboursAre) {
  for_each_seed(12, [](Random& random) {
    const std::int64_t rows = 37, channels = random.pick({5, 96, 100, 2100});
    Array values = random.reals({rows, channels});
    for (std::int64_t row = 0; row < rows; ++row) {
      const double mean = random.pick({0.0, 0.5, 0.58, 0.7, -3.0, 1e4, 1e19}), spread = mean > 1e9 ? 1e17 : 1;
      for (std::int64_t at = row * channels; at < (row + 1) * channels; ++at) values[at] = values[at] * spread + mean;
    }
    const TestTensor x(f32, values), y(x.desc());
    const Array given = x.read(), expected = normalize_along(given, 1, false, 1e-5);
    const auto row_of = [&](const Array& all, std::int64_t row) {
      Array one({1, channels});
      std::copy_n(all.values.begin() + row * channels, channels, one.values.begin());
      return one;
    };
    for_each_isa([&](Isa isa) {
      ChannelNorm({.input = x.desc(), .output = y.desc(), .isa = isa}).run({.input = x.view(), .output = y.view()});
      const Array together = y.read();
      for (std::int64_t row = 0; row < rows; ++row) {
        const TestTensor alone(f32, row_of(given, row));
        ChannelNorm({.input = alone.desc(), .output = alone.desc(), .isa = isa})
            .run({.input = alone.view(), .output = alone.view()});
        EXPECT_TRUE(close(alone.read(), row_of(expected, row), 1e-6));
        EXPECT_TRUE(equal(row_of(together, row), alone.read()));
      }
    });
  });
}

TEST(ChannelSoftmax, LargeAndNonFiniteValues) {
  for_each_isa([](Isa isa) {
    const TestTensor x(f32, Array({4, 2}, {1e30, 1e30, -HUGE_VAL, 0, NAN, 0, -HUGE_VAL, -HUGE_VAL}));
    ChannelSoftmax({x.desc(), x.desc(), -1, isa}).run({x.view(), x.view()});
    EXPECT_TRUE(equal(x.read(), Array({4, 2}, {0.5, 0.5, 0, 1, NAN, NAN, NAN, NAN})));
  });
  EXPECT_TRUE(
      refuses_plan<ChannelSoftmax>(ChannelSoftmaxConfig{{f32, {4}}, {f32, {4}}}, {"softmax: axis 1 does not exist"}));
}

}  // namespace
}  // namespace tilewright::test
