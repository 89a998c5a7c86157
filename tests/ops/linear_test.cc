#include "tilewright/linear.h"

#include <algorithm>
#include <cmath>

#include "reference/activation.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/layer.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Linear, SmallShapes) {
  check_problems(200, [](Random& random) { return linear_problem(random, draw_linear_spec(random, false)); });
}

TEST(Mlp, SmallShapes) {
  check_problems(150, [](Random& random) { return linear_problem(random, draw_linear_spec(random, true)); });
}

TEST(Linear, ModelShapes) {
  for_each_seed(1, [](Random& random) {
    for (const DType dtype : {f32, bf16, i8}) {
      for (const LinearSpec& spec : {LinearSpec{{61}, 1601, 0, 130, dtype}, LinearSpec{{3, 333}, 48, 0, 96, dtype},
                                     LinearSpec{{50}, 96, 1600, 96, dtype}, LinearSpec{{0}, 5, 6, 7, dtype}}) {
        check_problem(linear_problem(random, spec), random);
      }
    }
  });
}

TEST(Linear, BFloat16KeepsItsPromiseAlthoughTheInputIsRounded) {
  Random random(1);
  const TestLayer layer(random, bf16, 384, 96, true);
  const TestTensor x(bf16, random.reals({50, 384})), y(TensorDesc(bf16, {50, 96}));
  for_each_isa([&](Isa isa) {
    Linear({.x = x.desc(), .layer = layer.pack(isa), .output = y.desc()}).run({.x = x.view(), .output = y.view()});
    EXPECT_TRUE(close(y.read(), reference::apply_layer(x.read(), layer.values).values, tolerance(bf16)));
  });
}

TEST(Linear, Int8IsExactOnBothSidesOfWhatFitsIn16Bits) {
  const TestTensor ones(f32, Array({2}, 1)), zeros(f32, Array({2})), one(f32, Array({1}, 1));
  const TestTensor x(f32, Array({2, 2}, {127, 127, -128, -128})), y(TensorDesc(f32, {2, 1}));
  for (const auto& [first, second] :
       {std::pair{127.0, 1.0}, {127, 2}, {-128, 0}, {-128, -1}, {127, -128}, {127, 127}}) {
    const TestTensor weight(i8, Array({1, 2}, {first, second}));
    for_each_isa([&, sum = first + second](Isa isa) {
      const Layer layer({.weight = weight.view(),
                         .quant_scale = ones.view(),
                         .quant_offset = zeros.view(),
                         .dequant_scale = one.view(),
                         .isa = isa});
      Linear({.x = x.desc(), .layer = layer, .output = y.desc()}).run({.x = x.view(), .output = y.view()});
      EXPECT_TRUE(equal(y.read(), Array({2, 1}, {127 * sum, -128 * sum})));
    });
  }
}

TEST(Linear, Int8GivesNanForARowWithAnInfinity) {
  Random random(2);
  const TestLayer layer(random, i8, 2, 1, false);
  const TestTensor x(f32, Array({3, 2}, {1, HUGE_VAL, 1, 1, -HUGE_VAL, 1})), y(TensorDesc(f32, {3, 1}));
  for_each_isa([&](Isa isa) {
    Linear({.x = x.desc(), .layer = layer.pack(isa), .output = y.desc()}).run({.x = x.view(), .output = y.view()});
    EXPECT_TRUE(std::isnan(y.read()[0]) && std::isfinite(y.read()[1]) && std::isnan(y.read()[2]));
  });
}

// The first layer spreads whole numbers over about -8 to 8, and the second returns the levels that it was given.
TEST(Mlp, Int8RoundsGeluToTheNearestLevelUnlessATieIsWithin2Millionths) {
  constexpr std::int64_t width = 70;
  Random random(3);
  Array numbers({255, 1}), identity({width, width});
  for (std::int64_t row = 0; row < 255; ++row) numbers[row] = static_cast<double>(row - 127);
  for (std::int64_t column = 0; column < width; ++column) identity.at({column, column}) = 1;
  const TestTensor x(f32, numbers), y(TensorDesc(f32, {255, width})), spread(i8, Array({width, 1}, 1));
  const TestTensor keep(i8, identity), one(f32, Array({1}, 1)), zero(f32, Array({1}));
  const TestTensor steps(f32, random.reals({width}, 0.01, 0.064)), ones(f32, Array({width}, 1)),
      zeros(f32, Array({width}));
  const Array step = steps.read();
  for (const double levels : {16, 700, 30000}) {
    const TestTensor scales(f32, Array({width}, levels));
    for_each_isa([&](Isa isa) {
      const Layer first({.weight = spread.view(),
                         .quant_scale = one.view(),
                         .quant_offset = zero.view(),
                         .dequant_scale = steps.view(),
                         .isa = isa});
      const Layer second({.weight = keep.view(),
                          .quant_scale = scales.view(),
                          .quant_offset = zeros.view(),
                          .dequant_scale = ones.view(),
                          .isa = isa});
      Mlp({.x = x.desc(), .first = first, .second = second, .output = y.desc()})
          .run({.x = x.view(), .output = y.view()});
      const Array got = y.read();
      double worst = 0;
      for (std::int64_t at = 0; at < got.size(); ++at) {
        const double exact = reference::activate(numbers[at / width] * step[at % width], Activation::Kind::gelu);
        worst = std::max(worst, std::abs(got[at] - std::clamp(exact * levels, -128.0, 127.0)));
      }
      EXPECT_LE(worst, 0.5 + 2e-6 * levels);
    });
  }
}

TEST(Layer, IsASnapshotThatPlansKeep) {
  const TestTensor x(f32, Array({2}, {1, 2})), y(TensorDesc(f32, {1}));
  const Linear plan = [&] {
    TestTensor weight(f32, Array({1, 2}, {3, 4})), bias(f32, Array({1}, 5));
    const Layer layer({weight.view(), bias.view()});
    weight.poison();
    bias.poison();
    return Linear({.x = x.desc(), .layer = layer, .output = y.desc()});
  }();
  plan.run({.x = x.view(), .output = y.view()});
  EXPECT_EQ(y.read()[0], 16);
}

TEST(Layer, RefusesMissingZeroOrNanScales) {
  Random random(3);
  const TestLayer good(random, i8, 4, 4, false);
  const TestTensor zeros(f32, Array({4})), spoiled(f32, Array({4}, {1, 1, NAN, 1}));
  const auto refused = [&](ConstTensor LayerTensors::*field, const ConstTensor& value, std::string_view name) {
    return refuses([&] { Layer(with(good.tensors, field, value)); }, {"Layer: ", name, "calibrated"});
  };
  for (const ConstTensor& bad : {ConstTensor(), ConstTensor(zeros.view()), ConstTensor(spoiled.view())}) {
    EXPECT_TRUE(refused(&LayerTensors::quant_scale, bad, "quant_scale"));
    EXPECT_TRUE(refused(&LayerTensors::dequant_scale, bad, "dequant_scale"));
  }
  EXPECT_TRUE(refused(&LayerTensors::quant_offset, spoiled.view(), "quant_offset"));
}

TEST(Layer, RefusesTensorsThatDoNotFit) {
  const TestTensor weight(f32, Array({3, 4})), three(f32, Array({3})), four(f32, Array({4})), whole(i32, Array({3}));
  const auto refused = [](const LayerTensors& tensors, std::string_view word, Error::Kind kind = Error::Kind::value) {
    return refuses([&] { const Layer layer(tensors); }, {"Layer: ", word}, kind);
  };
  EXPECT_TRUE(refused({}, "weight"));
  EXPECT_TRUE(refused({{nullptr, weight.desc()}}, "null"));
  EXPECT_TRUE(refused({{weight.data(), {f32, {0, 4}}}}, "empty"));
  EXPECT_TRUE(refused({weight.view(), four.view()}, "bias"));
  EXPECT_TRUE(refused({weight.view(), whole.view()}, "bias", Error::Kind::type));
  EXPECT_TRUE(refused({weight.view(), {}, {four.view()}}, "beta is missing"));
  EXPECT_TRUE(refused({weight.view(), {}, {three.view(), four.view()}}, "gamma"));
  EXPECT_TRUE(refused({weight.view(), {}, {four.view(), four.view(), -1}}, "eps"));
  EXPECT_TRUE(refused({.weight = weight.view(), .quant_scale = four.view()}, "int8", Error::Kind::type));
}

TEST(Mlp, RefusesLayersThatDoNotFit) {
  Random random(4);
  const auto layer = [&](DType dtype, std::int64_t inputs, std::int64_t outputs, bool normalised = false) {
    return TestLayer(random, dtype, inputs, outputs, normalised).pack();
  };
  const MlpConfig good{{f32, {2, 4}}, layer(f32, 4, 6), layer(f32, 6, 3), {}, {f32, {2, 3}}};
  EXPECT_EQ(Mlp::output_shape(good), Dims({2, 3}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::first, {}), {"mlp: first is missing"}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::x, {f32, {2, 5}}), {"first must take 5"}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::second, layer(f32, 5, 3)), {"second must take 6"}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::second, layer(f32, 6, 3, true)), {"LayerNorm"}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::second, layer(i8, 6, 3)), {"int8"}, Error::Kind::type));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::residual, good.x), {"residual"}));
  EXPECT_TRUE(refuses_plan<Mlp>(with(good, &MlpConfig::output, good.x), {"output"}));
}

}  // namespace
}  // namespace tilewright::test
