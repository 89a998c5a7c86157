// The promised relative L2 error, on the data and channel counts that are hardest for Winograd.
#include <cmath>

#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "support/winograd_tiles.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

using DrawInput = Array (*)(Random&, const Shape&);

Array signed_values(Random& random, const Shape& shape) { return random.reals(shape); }

Array positive_values(Random& random, const Shape& shape) { return random.reals(shape, 0, 1); }

Array ct_noise(Random& random, const Shape& shape) { return random.integers(shape, -1000, 3000); }

/// Air, soft tissue and bone lie side by side, so a tile holds both flat stretches and steep edges.
Array ct_scan(Random& random, const Shape& shape) {
  Array values(shape);
  double level = 0;
  for (double& value : values.values) {
    if (random.one_in(9)) level = random.pick({-980, -980, 40, 2980});
    value = level + static_cast<double>(random.integer(-20, 20));
  }
  return values;
}

enum class Weights { both_signs, positive };

void check_error(Random& random, Conv3dSpec spec, DrawInput draw_input, Weights weights = Weights::both_signs) {
  spec.input_format = spec.weight_format = spec.output_format = Format::NCDHW;
  const DType dtype = spec.dtype.value_or(f32);
  // These scales keep the output about as large as the input, which float16 needs.
  const auto terms = static_cast<double>(reference::element_count(spec.weight)) / static_cast<double>(spec.weight[0]);
  const TestTensor x(dtype, draw_input(random, spec.input));
  const TestTensor w(dtype, weights == Weights::positive
                                ? random.reals(spec.weight, 0, 2 / terms)
                                : random.reals(spec.weight, -1 / std::sqrt(terms), 1 / std::sqrt(terms)));
  const Array expected = reference::conv3d(x.read(), w.read(), {}, spec.params);
  for_each_isa([&](Isa isa) {
    const Conv3dConfig config = dense_config(spec, isa);
    const Conv3d plan(config);
    const TestTensor y(config.output);
    plan.run({.input = x.view(), .weight = w.view(), .output = y.view()}, Threads(1));
    EXPECT_TRUE(close(y.read(), expected, tolerance(dtype)))
        << plan.algorithm() << " on " << to_string(config.input) << " and " << to_string(config.weight);
  });
}

void check_every_tile(int64_t channels, DType dtype, DrawInput draw_input, Weights weights = Weights::both_signs) {
  for_each_seed(1, [&](Random& random) {
    const auto draw = [&](Random& draws) {
      return with(draw_winograd_layer(draws, channels, 16), &Conv3dSpec::dtype, dtype);
    };
    for_each_winograd_tile(random, draw,
                           [&](const Conv3dSpec& spec) { check_error(random, spec, draw_input, weights); });
  });
}

TEST(Conv3dAccuracy, PositiveInputsOnEveryTile) {
  for (const DType dtype : {f32, f16, bf16}) {
    for (const Weights weights : {Weights::both_signs, Weights::positive})
      check_every_tile(32, dtype, positive_values, weights);
  }
}

TEST(Conv3dAccuracy, CtValuesOnEveryTile) {
  for (const DType dtype : {f32, f16, bf16}) {
    for (const int64_t channels : {1, 32}) {
      for (const DrawInput draw_input : {ct_noise, ct_scan}) check_every_tile(channels, dtype, draw_input);
    }
  }
}

TEST(Conv3dAccuracy, SumsOver512ChannelsOnEveryTile) {
  for (const DrawInput draw_input : {signed_values, positive_values}) check_every_tile(512, f32, draw_input);
}

TEST(Conv3dAccuracy, SumsOver512ChannelsByEachAlgorithm) {
  for_each_seed(1, [](Random& random) {
    Conv3dSpec spec{{1, 512, 6, 8, 8}, {16, 512, 3, 3, 3}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}}};
    for (const ConvAlgorithm algorithm : {ConvAlgorithm::automatic, ConvAlgorithm::direct}) {
      spec.algorithm = algorithm;
      check_error(random, with(spec, &Conv3dSpec::dtype, f32), positive_values, Weights::positive);
      for (const DType dtype : {f32, f16, bf16}) check_error(random, with(spec, &Conv3dSpec::dtype, dtype), ct_scan);
    }
  });
}

TEST(Conv3dAccuracy, StridesDilationsAndLongKernels) {
  for_each_seed(1, [](Random& random) {
    for (const auto& [taps, stride, dilation] :
         {Triple{3, 2, 1}, {3, 1, 2}, {5, 1, 1}, {7, 1, 1}, {7, 2, 1}, {4, 2, 1}}) {
      const int64_t reach = (taps - 1) * dilation + 1;
      const Conv3dSpec spec{.input = {1, 24, 5 * stride + reach, 3 * stride + reach, 7 * stride + reach},
                            .weight = {8, 24, taps, taps, taps},
                            .params = {.stride = {stride, stride, stride}, .dilation = {dilation, dilation, dilation}},
                            .algorithm = ConvAlgorithm::winograd};
      check_error(random, spec, positive_values, Weights::positive);
      for (const DrawInput draw_input : {positive_values, ct_scan}) check_error(random, spec, draw_input);
    }
  });
}

TEST(Conv3dAccuracy, ABottleneckOf512To512) {
  for_each_seed(1, [](Random& random) {
    check_error(random, {{1, 512, 4, 4, 4}, {512, 512, 3, 3, 3}, {.pad_before = {1, 1, 1}, .pad_after = {1, 1, 1}}},
                positive_values);
  });
}

}  // namespace
}  // namespace tilewright::test
