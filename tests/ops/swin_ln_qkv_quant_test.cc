#include "tilewright/swin_ln_qkv_quant.h"

#include <algorithm>
#include <cmath>

#include "support/differential.h"
#include "support/problems/swin.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = SwinLnQkvQuantConfig;
using reference::SwinInputs;

/// Checks small problems after `change` has altered their inputs.
void check_small(int cases, const std::function<void(Random&, SwinInputs&)>& change) {
  check_problems(cases, [&](Random& random) {
    SwinInputs inputs = draw_swin_inputs(random, draw_small_swin(random));
    change(random, inputs);
    return swin_problem(random, inputs);
  });
}

TEST(SwinLnQkvQuant, SmallShapes) {
  check_small(200, [](Random&, SwinInputs&) {});
}

TEST(SwinLnQkvQuant, ModelShapes) {
  for_each_seed(1, [](Random& random) {
    for (const SwinShape& shape :
         {SwinShape{2, 3, 32, {{28, 28}, {7, 7}, {3, 3}}}, SwinShape{1, 6, 64, {{12, 12}, {12, 12}}},
          SwinShape{1, 35, 31, {{3, 9}, {3, 5}, {1, 2}}}, SwinShape{1, 2, 30, {{32, 32}, {32, 32}}}}) {
      check_problem(swin_problem(random, draw_swin_inputs(random, shape)), random);
      check_problem(swin_ln_qkv_problem(random, shape), random);
    }
  });
}

// The multiply kernel writes such heads itself. The last shape sums in two blocks.
TEST(SwinLnQkvQuant, DenseHeadsOfWholeVectors) {
  const auto check = [](Random& random, const SwinShape& shape) {
    SwinInputs inputs = draw_swin_inputs(random, shape);
    if (random.one_in(3)) inputs.x[random.integer(0, inputs.x.size() - 1)] = NAN;
    check_problem(swin_problem(random, inputs, random.pick({f32, f16})), random);
  };
  for_each_seed(30, [&](Random& random) {
    SwinShape shape = draw_small_swin(random);
    shape.head_size = random.pick({16, 32, 48});
    check(random, shape);
  });
  Random random(1);
  check(random, {1, 65, 32, {{1, 3}, {1, 2}}});
}

TEST(SwinLnQkv, SmallShapes) {
  check_problems(150, [](Random& random) { return swin_ln_qkv_problem(random, draw_small_swin(random)); });
}

TEST(SwinLnQkvQuant, NonFiniteTokenGivesNanAndSparesTheOthers) {
  check_small(40, [](Random& random, SwinInputs& in) {
    for (const double value : {NAN, INFINITY, -INFINITY}) in.x[random.integer(0, in.x.size() - 1)] = value;
  });
}

TEST(SwinLnQkvQuant, LargeMeanDoesNotSwampTheVariance) {
  check_small(20, [](Random& random, SwinInputs& in) { in.x = random.reals(in.x.shape, 96, 104); });
}

TEST(SwinLnQkvQuant, ConstantTokensGiveBeta) {
  check_small(10, [](Random& random, SwinInputs& in) { in.x = Array(in.x.shape, random.pick({0.0, 0.5})); });
}

TEST(SwinLnQkvQuant, SaturatesAtBothEnds) {
  check_small(10, [](Random& random, SwinInputs& in) {
    in.gamma = random.reals(in.gamma.shape, 20000, 60000);
    in.quant_scale = in.gamma;
    in.weight = Array(in.weight.shape, random.pick({-128, 127}));
  });
}

TEST(SwinLnQkvQuant, EmptyBatch) {
  check_small(5, [](Random&, SwinInputs& in) {
    in.x.shape[0] = 0;
    in.x.values.clear();
  });
}

// The allowance for values near a quantisation boundary must leave most outputs with one right answer.
TEST(SwinLnQkvQuant, ReferenceLeavesFewOutputsInDoubt) {
  Random random(0);
  const Array slack = reference::swin_ln_qkv_quant(draw_swin_inputs(random, {1, 3, 32, {{14, 14}, {7, 7}}})).slack[0];
  EXPECT_GT(std::ranges::count(slack.values, 0.0), slack.size() * 8 / 10);
}

/// One token whose Q is its quantised value: with gamma = 0, that is beta * quant_scale + quant_offset.
class SwinOneToken : public testing::Test {
 protected:
  static constexpr std::int64_t channels = 8;

  SwinOneToken() {
    Array identity({3 * channels, channels});
    for (std::int64_t c = 0; c < channels; ++c) identity.at({c, c}) = 1;
    weight.write(identity);
  }

  [[nodiscard]] Config config(Isa isa = Isa::automatic) const {
    return {x.desc(),
            gamma.desc(),
            beta.desc(),
            weight.desc(),
            {},
            scale.desc(),
            offset.desc(),
            dequant.desc(),
            q.desc(),
            k.desc(),
            v.desc(),
            1,
            1,
            1,
            0,
            1e-5,
            isa};
  }

  void run(Isa isa = Isa::automatic) const {
    SwinLnQkvQuant(config(isa))
        .run({x.view(),
              gamma.view(),
              beta.view(),
              weight.view(),
              {},
              scale.view(),
              offset.view(),
              dequant.view(),
              q.view(),
              k.view(),
              v.view()});
  }

  TestTensor x{f32, Array({1, 1, channels}, {1, 2, 3, 4, 5, 6, 7, 8})};
  TestTensor gamma{f32, Array({channels}, 0)};
  TestTensor beta{f32, Array({channels}, {-1, 1, 3, -3, -5, 253, -259, 1e30})};
  TestTensor weight{TensorDesc(i8, {3 * channels, channels})};
  TestTensor scale{f32, Array({channels}, 0.5)};
  TestTensor offset{f32, Array({channels}, 1)};
  TestTensor dequant{f32, Array({3 * channels}, 1)};
  TestTensor q{TensorDesc(f32, {1, 1, 1, channels})};
  TestTensor k{q.desc()};
  TestTensor v{q.desc()};
};

TEST_F(SwinOneToken, QuantisesTiesToEvenAfterTheOffset) {
  for_each_isa([&](Isa isa) {
    q.poison();
    run(isa);
    EXPECT_EQ(q.read().values, std::vector<double>({0, 2, 2, 0, -2, 127, -128, 127}));
  });
}

TEST_F(SwinOneToken, RefusesUncalibratedScales) {
  for (const auto& [tensor, name] : {std::pair{&scale, "quant_scale"}, std::pair{&dequant, "dequant_scale"}}) {
    const Array good = tensor->read();
    std::vector<Array> bad{Array(good.shape, 0), good, good};
    bad[1].values.back() = NAN;
    bad[2].values.front() = INFINITY;
    for (const Array& values : bad) {
      tensor->write(values);
      EXPECT_TRUE(refuses([this] { run(); }, {"swin_ln_qkv_quant: ", name}));
    }
    tensor->write(good);
  }
  EXPECT_TRUE(q.untouched() && k.untouched() && v.untouched());
}

TEST_F(SwinOneToken, RefusesBadParameters) {
  const auto refused = [](const Config& config, std::string_view word) {
    return refuses_plan<SwinLnQkvQuant>(config, {"swin_ln_qkv_quant: ", word});
  };
  for (const std::int64_t heads : {0, -1, 3}) EXPECT_TRUE(refused(with(config(), &Config::heads, heads), "heads"));
  for (const std::int64_t side : {0, -1}) EXPECT_TRUE(refused(with(config(), &Config::window, {1, side}), "window"));
  for (const std::int64_t shift : {-1, 1}) EXPECT_TRUE(refused(with(config(), &Config::shift, {shift, 0}), "shift"));
  for (const double eps : {-1.0F, NAN}) EXPECT_TRUE(refused(with(config(), &Config::eps, eps), "eps"));
  EXPECT_TRUE(refused(with(config(), &Config::size, {1, 2}), "2"));
  EXPECT_TRUE(
      refused(with(with(config(), &Config::size, {1, 1}), &Config::window, {1, 1, 1}), "size must have 1 or 3"));
  EXPECT_TRUE(refused(with(config(), &Config::size, 1LL << 32), "4294967296"));
  EXPECT_TRUE(refused(with(config(), &Config::x, {f32, {1, channels}}), "(1, 8)"));
  EXPECT_TRUE(refused(with(config(), &Config::gamma, {f32, {9}}), "gamma"));
  EXPECT_TRUE(refused(with(config(), &Config::weight, {i8, {channels, channels}}), "weight"));
  EXPECT_TRUE(refused(with(config(), &Config::bias, TensorDesc(i32, {channels})), "bias"));
  EXPECT_TRUE(refused(with(config(), &Config::quant_scale, {}), "quant_scale"));
  EXPECT_TRUE(refused(with(config(), &Config::dequant_scale, {f32, {channels}}), "dequant_scale"));
  EXPECT_TRUE(refused(with(config(), &Config::v, {f32, {1, 1, channels, 1}}), "(1, 1, 1, 8)"));
}

TEST_F(SwinOneToken, RefusesBadTypes) {
  for (const auto field : {&Config::x, &Config::gamma, &Config::beta, &Config::weight, &Config::quant_scale,
                           &Config::quant_offset, &Config::dequant_scale, &Config::q, &Config::k, &Config::v}) {
    Config wrong = config();
    (wrong.*field).dtype = u16;
    EXPECT_TRUE(refuses_plan<SwinLnQkvQuant>(wrong, {"swin_ln_qkv_quant: ", "uint16"}, Error::Kind::type));
  }
}

TEST(SwinLnQkvQuant, InfersTheOutputShape) {
  EXPECT_EQ(
      SwinLnQkvQuant::output_shape({.x = {f16, {2, 14 * 24, 96}}, .heads = 3, .size = {14, 24}, .window = {7, 8}}),
      Dims({12, 3, 56, 32}));
}

}  // namespace
}  // namespace tilewright::test
