#include "tilewright/swin_block.h"

#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/layer.h"
#include "support/problems/windows.h"
#include "support/refusal.h"
#include "tilewright/linear.h"
#include "tilewright/swin_ln_qkv_quant.h"
#include "tilewright/window_attention.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = SwinBlockConfig;

TEST(SwinBlock, SmallShapes) {
  check_problems(150, [](Random& random) { return swin_block_problem(random, draw_block_spec(random)); });
}

TEST(SwinBlock, ModelShapes) {
  for_each_seed(1, [](Random& random) {
    for (const DType dtype : {f32, i8}) {
      for (BlockSpec spec :
           {BlockSpec{1, 3, 32, 384, {{21, 19}, {7, 7}, {3, 3}}}, BlockSpec{1, 13, 32, 1600, {{7, 7}, {7, 7}}},
            BlockSpec{1, 3, 8, 96, {{6, 7, 12}, {7, 7, 7}, {3, 3, 3}}}, BlockSpec{0, 1, 4, 4, {{4, 4}, {2, 2}}}}) {
        spec.weight_types.fill(dtype);
        check_problem(swin_block_problem(random, spec), random);
      }
    }
  });
}

Config config_of(const std::vector<TestLayer>& layers, const BlockSpec& spec, const TensorDesc& x,
                 Isa isa = Isa::automatic) {
  return {.x = x,
          .qkv = layers[0].pack(isa),
          .projection = layers[1].pack(isa),
          .first = layers[2].pack(isa),
          .second = layers[3].pack(isa),
          .output = x,
          .heads = spec.heads,
          .size = to_map_size(spec.windows.size),
          .window = to_map_size(spec.windows.window),
          .shift = to_map_size(spec.windows.shift),
          .roll_first = spec.windows.roll_first};
}

// Each of the separate operators is judged element by element, which a chain of int8 layers cannot be.
TEST(SwinBlock, Int8GivesTheBitsOfItsSeparateOperators) {
  for_each_seed(30, [](Random& random) {
    BlockSpec spec = draw_block_spec(random);
    spec.weight_types.fill(i8);
    const std::int64_t channels = spec.heads * spec.head_size;
    std::vector<TestLayer> layers = draw_block_layers(random, spec);
    layers[0] = TestLayer(random, i8, channels, 3 * channels, true);
    const TestTensor x(f32, random.reals({spec.batch, reference::element_count(spec.windows.size), channels}));
    const TestTensor whole(x.desc()), mixed(x.desc()), y(x.desc());
    for_each_isa([&](Isa isa) {
      const Config block = config_of(layers, spec, x.desc(), isa);
      SwinBlock(block).run({.x = x.view(), .output = whole.view()});

      const LayerTensors& in = layers[0].tensors;
      SwinLnQkvQuantConfig front{x.desc(),
                                 in.norm.gamma.desc(),
                                 in.norm.beta.desc(),
                                 in.weight.desc(),
                                 {},
                                 in.quant_scale.desc(),
                                 in.quant_offset.desc(),
                                 in.dequant_scale.desc(),
                                 {},
                                 {},
                                 {},
                                 spec.heads,
                                 block.size,
                                 block.window,
                                 block.shift,
                                 in.norm.eps,
                                 isa,
                                 block.roll_first};
      if (in.bias.data() != nullptr) front.bias = in.bias.desc();
      front.q = front.k = front.v = TensorDesc(f32, SwinLnQkvQuant::output_shape(front));
      const TestTensor q(front.q), k(front.q), v(front.q);
      SwinLnQkvQuant(front).run({x.view(), in.norm.gamma, in.norm.beta, in.weight, in.bias, in.quant_scale,
                                 in.quant_offset, in.dequant_scale, q.view(), k.view(), v.view()});
      WindowAttention(
          {front.q, front.q, front.q, {}, x.desc(), block.size, block.window, block.shift, {}, block.roll_first, isa})
          .run({q.view(), k.view(), v.view(), {}, mixed.view()});
      Linear({x.desc(), block.projection, x.desc(), x.desc()}).run({mixed.view(), x.view(), y.view()});
      Mlp({x.desc(), block.first, block.second, x.desc(), x.desc(), block.activation})
          .run({y.view(), y.view(), y.view()});
      EXPECT_TRUE(equal(whole.read(), y.read()));
    });
  });
}

class SmallBlock : public testing::Test {
 protected:
  Random random{5};
  const BlockSpec spec{2, 2, 16, 128, {{10, 9}, {4, 4}, {2, 2}}, {f32, f32, f32, f32}};
  const std::vector<TestLayer> layers = draw_block_layers(random, spec);
  const TestTensor x{f32, random.reals({2, 90, 32}, -2, 2)};
  const TestTensor y{x.desc()};
  const Config good = config_of(layers, spec, x.desc());
  std::array<Calibration, 4> seen{Calibration(32), Calibration(32), Calibration(32), Calibration(128)};
  const SwinBlockCalibrations calibrations{seen[0], seen[1], seen[2], seen[3]};
};

TEST_F(SmallBlock, CalibratedInt8StaysCloseToFloatOnOtherInputs) {
  SwinBlock(good).observe({.x = x.view(), .output = y.view()}, calibrations);
  reference::SwinBlockValues values{.heads = 2, .scale = 0.25, .windows = spec.windows};
  Config quantized = good;
  const std::array slots{&quantized.qkv, &quantized.projection, &quantized.first, &quantized.second};
  for (std::size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(seen[i].rows(), 180);
    values.layers[i] = layers[i].values;
    *slots[i] =
        Layer(seen[i].quantize(layers[i].tensors.weight, layers[i].tensors.bias).tensors(layers[i].tensors.norm));
  }
  EXPECT_TRUE(close(y.read(), reference::swin_block(x.read(), values), tolerance(f32)));

  const TestTensor other(f32, random.reals({2, 90, 32}, -2, 2));
  SwinBlock(quantized).run({.x = other.view(), .output = y.view()});
  EXPECT_TRUE(close(y.read(), reference::swin_block(other.read(), values), 0.02));
  EXPECT_TRUE(refuses([&] { SwinBlock(quantized).observe({.x = x.view(), .output = y.view()}, calibrations); },
                      {"swin_block: ", "qkv is int8"}, Error::Kind::type));
}

TEST_F(SmallBlock, RefusesBadParameters) {
  const auto refused = [](const Config& config, std::string_view word) {
    return refuses_plan<SwinBlock>(config, {"swin_block: ", word});
  };
  EXPECT_TRUE(refused(with(good, &Config::projection, {}), "projection is missing"));
  EXPECT_TRUE(refused(with(good, &Config::qkv, good.first), "qkv must give 96"));
  EXPECT_TRUE(refused(with(good, &Config::second, good.first), "second must take 128"));
  EXPECT_TRUE(refused(with(good, &Config::heads, 3), "heads"));
  EXPECT_TRUE(refused(with(good, &Config::size, 9), "map of size (9, 9)"));
  EXPECT_TRUE(refused(with(good, &Config::bias, TensorDesc(f32, {2, 4, 4})), "bias"));
  EXPECT_TRUE(refused(with(good, &Config::output, {f32, {1, 90, 32}}), "output"));
  if (default_isa() != Isa::portable) {
    EXPECT_TRUE(refused(with(good, &Config::qkv, layers[0].pack(Isa::portable)), "one instruction set"));
  }
  EXPECT_TRUE(refuses(
      [&] {
        SwinBlock(good).observe({.x = x.view(), .output = y.view()}, {seen[0], seen[1], seen[2], seen[2]});
      },
      {"calibration of second must have 128"}));
  EXPECT_TRUE(y.untouched());
}

}  // namespace
}  // namespace tilewright::test
