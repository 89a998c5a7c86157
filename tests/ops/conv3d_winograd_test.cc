#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "support/differential.h"
#include "support/refusal.h"
#include "support/winograd_tiles.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Format;
using std::int64_t;

Conv3dSpec forced(Conv3dSpec spec) {
  spec.data = Data::reals;
  spec.algorithm = ConvAlgorithm::winograd;
  return spec;
}

Conv3dSpec draw_layer(Random& random) {
  const int64_t groups = random.pick({1, 1, 2}), inputs = random.extent(36 / groups);
  Conv3dSpec spec = draw_winograd_layer(random, inputs, random.extent(36 / groups), groups);
  spec.input[0] = random.pick({1, 1, 2});
  return spec;
}

TEST(Winograd, EveryTileInEveryType) {
  for_each_seed(1, [](Random& random) {
    for (const DType dtype : {f32, f16, bf16}) {
      const auto draw = [&](Random& draws) { return with(draw_layer(draws), &Conv3dSpec::dtype, dtype); };
      for_each_winograd_tile(random, draw, [&](const Conv3dSpec& spec) {
        Conv3dProblem conv = conv3d_problem(random, spec);
        for_each_isa([&](Isa isa) {
          EXPECT_EQ(conv.problem.plan(isa).plan.algorithm(), Conv3d(dense_config(spec, isa)).algorithm());
        });
        check_problem(std::move(conv.problem), random);
      });
    }
  });
}

TEST(Winograd, AnyGroupsPaddingAndWindow) { check_conv3d(160, draw_winograd_conv3d); }

TEST(Winograd, EveryCombinationOfFormats) {
  for_each_seed(1, [](Random& random) {
    for (const Format input : {NCDHW, NDHWC, NDC1HWC0}) {
      for (const Format weight : {NCDHW, NDHWC, FRACTAL_Z_3D}) {
        for (const Format output : {NCDHW, NDHWC, NDC1HWC0}) {
          Conv3dSpec spec = draw_layer(random);
          spec.input_format = input;
          spec.weight_format = weight;
          spec.output_format = output;
          check_problem(conv3d_problem(random, spec).problem, random);
        }
      }
    }
  });
}

TEST(Winograd, LayersThatAreCutIntoManyTasks) {
  const std::vector<std::pair<Shape, Shape>> layers{
      {{1, 5, 2, 9, 150}, {7, 5, 3, 3, 3}},     // along the width
      {{1, 6, 14, 35, 18}, {9, 6, 3, 3, 3}},    // along the depth and the height
      {{70, 9, 2, 3, 3}, {17, 9, 3, 3, 3}},     // along the batch
      {{1, 7, 4, 5, 6}, {290, 7, 3, 3, 3}},     // along the output channels
      {{1, 270, 2, 4, 7}, {20, 270, 1, 3, 3}},  // long sums
  };
  for_each_seed(1, [&](Random& random) {
    for (const auto& [input, weight] : layers) {
      const Conv3dSpec spec =
          draw_conv3d_spec(random, input, weight, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}});
      check_problem(conv3d_problem(random, forced(spec)).problem, random);
    }
  });
}

TEST(Winograd, AWideLayerKeepsOnlyItsTaps) {
  for_each_isa([](Isa isa) {
    const Conv3dSpec spec{{1, 1280, 8, 8, 8}, {1280, 1280, 3, 3, 3}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}}};
    const Conv3d plan(dense_config(spec, isa));
    EXPECT_TRUE(plan.algorithm().ends_with("x4x4")) << plan.algorithm();
    EXPECT_EQ(plan.packed_bytes(), 1280U * 1280 * 27 * 4);
  });
}

TEST(Winograd, WeightsThatAreTransformedAsTheyAreUsed) {
  check_conv3d(6, [](Random& random) {
    const int64_t stride = random.pick({1, 2}), inputs = random.integer(130, 200), outputs = random.integer(65, 90);
    Conv3dSpec spec =
        forced(draw_conv3d_spec(random, {1, inputs, 4, 6, 7}, {outputs, inputs, random.pick({1, 3}), 3, 3},
                                {{stride, stride, stride}, {1, 1, 1}, {1, 1, 1}}));
    spec.packing_share = 1;
    const auto plain = static_cast<std::size_t>(4 * inputs * (outputs + 15) * spec.weight[2] * 9);
    for_each_isa([&](Isa isa) { EXPECT_LE(Conv3d(dense_config(spec, isa)).packed_bytes(), plain); });
    return spec;
  });
}

TEST(Winograd, EmptyBatch) {
  check_conv3d(5, [](Random& random) {
    Conv3dSpec spec = draw_fusions(random, draw_winograd_conv3d(random));
    spec.input[0] = 0;
    return spec;
  });
}

/// One input is not finite. Every output whose window holds it must show that, and no output in another tile may
/// change.
void check_confinement(Random& random, Conv3dSpec spec) {
  spec.input_format = spec.weight_format = spec.output_format = NCDHW;
  const DType dtype = spec.dtype.value_or(f32);
  Array values = random.reals(spec.input);
  const TestTensor clean(dtype, values), w(dtype, random.reals(spec.weight, 0.1, 1));
  values[random.integer(0, values.size() - 1)] = random.pick<double>({NAN, NAN, HUGE_VAL, -HUGE_VAL});
  const TestTensor spoilt(dtype, values);
  const Array expected = reference::conv3d(spoilt.read(), w.read(), {}, spec.params);
  for_each_isa([&](Isa isa) {
    const Conv3dConfig config = dense_config(spec, isa);
    const Conv3d plan(config);
    const auto run = [&](const TestTensor& x) {
      const TestTensor y(config.output);
      plan.run({.input = x.view(), .weight = w.view(), .output = y.view()}, Threads(1));
      return y.read();
    };
    const Array before = run(clean), after = run(spoilt);
    const Triple sides = winograd_tile(plan.algorithm());
    const auto tile_of = [&](int64_t flat) {
      Shape index = reference::unflatten(flat, expected.shape);
      for (int axis = 0; axis < 3; ++axis) {
        // A dilation spreads a tile's outputs over a lattice.
        const int64_t dilation = sides[axis] > 1 && spec.weight[2 + axis] > 1 ? spec.params.dilation[axis] : 1;
        const int64_t lattice = dilation / std::gcd(dilation, spec.params.stride[axis]);
        int64_t& at = index[2 + axis];
        at = at / (lattice * sides[axis]) * lattice + at % lattice;
      }
      return index;
    };
    std::set<Shape> reached;
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (std::isfinite(expected[i])) continue;
      reached.insert(tile_of(i));
      ASSERT_TRUE(std::isnan(after[i]) || after[i] == expected[i]) << "output " << i << " is " << after[i];
    }
    for (int64_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(after[i] == before[i] || reached.contains(tile_of(i))) << "output " << i << " is " << after[i];
    }
  });
}

TEST(Winograd, NanAndInfinityStayInTheirTiles) {
  for_each_seed(3, [](Random& random) {
    for_each_winograd_tile(random, draw_layer, [&](const Conv3dSpec& spec) { check_confinement(random, spec); });
  });
  for_each_seed(40, [](Random& random) { check_confinement(random, draw_winograd_conv3d(random)); });
}

Conv3dSpec cube(int64_t side, Format format, DType dtype) {
  return {.input = {1, 32, side, side, side},
          .weight = {32, 32, 3, 3, 3},
          .params = {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}},
          .input_format = format,
          .output_format = format,
          .dtype = dtype};
}

TEST(Winograd, IsChosenForADenseLayerWhateverTheBatch) {
  for_each_isa([](Isa isa) {
    Conv3dSpec spec = cube(64, NDHWC, f32);
    const Conv3d single(dense_config(spec, isa));
    EXPECT_TRUE(single.algorithm().starts_with("winograd ")) << single.algorithm();
    spec.input[0] = 9;
    EXPECT_EQ(Conv3d(dense_config(spec, isa)).algorithm(), single.algorithm());
    spec.algorithm = ConvAlgorithm::direct;
    EXPECT_EQ(Conv3d(dense_config(spec, isa)).algorithm(), "direct");
  });
}

TEST(Winograd, AVolumeOf256CubedNeedsAtMost32Megabytes) {
  for_each_isa([](Isa isa) {
    for (const Format format : {NCDHW, NDHWC, NDC1HWC0}) {
      for (const DType dtype : {f32, f16, bf16}) {
        Conv3dConfig config = dense_config(cube(256, format, dtype), isa);
        EXPECT_LE(Conv3d(config).workspace(Threads(2)).most, 32'000'000U);
        config.residual = config.output;
        config.statistics = {f32, {1, 32, 2}};
        config.input_norm = Norm();
        EXPECT_LE(Conv3d(config).workspace(Threads(2)).most, 32'000'000U);
      }
    }
  });
}

TEST(Winograd, RefusesOtherWindows) {
  const auto refused = [](const Shape& weight, const reference::Conv3dParams& params) {
    return refuses_plan<Conv3d>(dense_config(forced({{1, 4, 12, 12, 12}, weight, params})), {"conv3d: ", "winograd"});
  };
  EXPECT_TRUE(refused({4, 4, 3, 3, 9}, {}));
  EXPECT_TRUE(refused({4, 4, 9, 3, 3}, {}));
  EXPECT_TRUE(refused({4, 4, 3, 3, 3}, {.stride = {1, 5, 1}}));
  EXPECT_TRUE(refused({4, 4, 3, 3, 2}, {.pad_before = {0, 0, 60}, .dilation = {1, 1, 65}}));
  const Conv3dConfig valid = dense_config(cube(8, NCDHW, f32));
  EXPECT_TRUE(refuses_plan<Conv3d>(with(valid, &Conv3dConfig::algorithm, ConvAlgorithm{9}), {"conv3d: ", "algorithm"}));
}

// A weight packed for one tile would give wrong numbers in a plan with another.
TEST(Winograd, PlansWithDifferentTilesHaveDifferentPackingKeys) {
  for_each_seed(1, [](Random& random) {
    std::map<std::string, std::string> tile_of_key;
    const auto draw = [](Random& draws) { return with(draw_winograd_layer(draws, 16, 16), &Conv3dSpec::dtype, f32); };
    for_each_winograd_tile(random, draw, [&](const Conv3dSpec& spec) {
      for_each_isa([&](Isa isa) {
        const Conv3d plan(dense_config(spec, isa));
        EXPECT_EQ(tile_of_key.emplace(plan.packing_key(), plan.algorithm()).first->second, plan.algorithm());
      });
    });
  });
}

}  // namespace
}  // namespace tilewright::test
