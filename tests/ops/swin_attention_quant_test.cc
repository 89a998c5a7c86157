#include "tilewright/swin_attention_quant.h"

#include <cmath>

#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/attention_quant.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = SwinAttentionQuantConfig;

TEST(SwinAttentionQuant, SmallShapes) {
  check_problems(100, [](Random& random) {
    return attention_quant_problem(random,
                                   {random.integer(0, 3), random.integer(1, 3), random.extent(70), random.extent(70)});
  });
}

// Among them, sums of several blocks in each product, and fewer heads than threads.
TEST(SwinAttentionQuant, LargeShapes) {
  for_each_seed(1, [](Random& random) {
    for (const Shape& shape : {Shape{13, 3, 49, 32}, {1, 1, 300, 64}, {1, 1, 1541, 3}, {1, 2, 5, 1541}}) {
      check_problem(attention_quant_problem(random, shape), random);
    }
  });
}

/// Two tokens of one channel, with q = 0. The mask makes the rows of p (1/4, 3/4) and (1, 0).
struct Tiny {
  void run() const {
    SwinAttentionQuant(config()).run({.q = q.view(),
                                      .k = q.view(),
                                      .v = v.view(),
                                      .score_scale = score_scale.view(),
                                      .mask = mask.view(),
                                      .quant_scale = quant_scale.view(),
                                      .output_scale = output_scale.view(),
                                      .output = output.view()});
  }
  [[nodiscard]] Config config() const {
    return {q.desc(),     q.desc(),           v.desc(), {}, score_scale.desc(),
            mask.desc(),  quant_scale.desc(), {},       {}, output_scale.desc(),
            output.desc()};
  }

  TestTensor q{i8, Array({1, 1, 2, 1})};
  TestTensor v{i8, Array({1, 1, 2, 1}, {10, -2})};
  TestTensor score_scale{f32, Array({2}, 1)};
  TestTensor mask{f32, Array({1, 2, 2}, {0, std::log(3.0), 0, -HUGE_VAL})};
  TestTensor quant_scale{f32, Array({2}, {200, 100})};
  TestTensor output_scale{f32, Array({1}, 0.5)};
  TestTensor output{TensorDesc(f32, {1, 1, 2, 1})};
};

TEST(SwinAttentionQuant, WorkedByHand) {
  const Tiny tiny;
  tiny.run();
  EXPECT_TRUE(equal(tiny.output.read(), Array({1, 1, 2, 1}, {(50 * 10 - 75 * 2) / 2.0, 127 * 10 / 2.0})));
}

TEST(SwinAttentionQuant, RefusesUncalibratedScales) {
  EXPECT_TRUE(refuses([] { Tiny{.score_scale{f32, Array({2}, NAN)}}.run(); }, {"score_scale", "calibrated"}));
  EXPECT_TRUE(refuses([] { Tiny{.quant_scale{f32, Array({2})}}.run(); }, {"quant_scale", "calibrated"}));
  EXPECT_TRUE(refuses([] { Tiny{.output_scale{f32, Array({1})}}.run(); }, {"output_scale", "calibrated"}));
}

TEST(SwinAttentionQuant, RefusesIntegersAsScaleWords) {
  for (const Tiny& tiny : {Tiny{.score_scale{i64, Array({2}, {0, -3})}}, Tiny{.output_scale{u64, Array({1}, 2)}}}) {
    EXPECT_TRUE(refuses([&] { tiny.run(); }, {"_scale is ", "scale words", "plain integer"}));
    EXPECT_TRUE(tiny.output.untouched());
  }
}

TEST(SwinAttentionQuant, RefusesBadParameters) {
  const Config valid = Tiny().config();
  const auto refused = [](const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
    return refuses_plan<SwinAttentionQuant>(config, {"swin_attention_quant: ", word}, kind);
  };
  for (const Dims& shape : {Dims{1, 2, 1}, Dims{1, 1, 0, 1}, Dims{1, 1, 2, 65537}, Dims{1, 1, 65537, 1}}) {
    EXPECT_TRUE(refused(with(valid, &Config::q, {i8, shape}), "S and H from 1 to 65536"));
  }
  EXPECT_TRUE(refused(with(valid, &Config::v, {i8, {1, 1, 2, 2}}), "v must have shape"));
  EXPECT_TRUE(refused(with(valid, &Config::score_scale, {f32, {2, 2}}), "score_scale must have shape"));
  EXPECT_TRUE(refused(with(valid, &Config::mask, TensorDesc(f32, {2, 2})), "mask must have shape"));
  EXPECT_TRUE(refused(with(valid, &Config::output, {f32, {1, 1, 2, 1}, {0, 0, 0, 0}}), "output"));
  EXPECT_TRUE(refused(with(valid, &Config::k, {f16, {1, 1, 2, 1}}), "k must be int8", Error::Kind::type));
  EXPECT_TRUE(refused(with(valid, &Config::output_bias, TensorDesc(f32, {1})), "must be int32", Error::Kind::type));
}

}  // namespace
}  // namespace tilewright::test
