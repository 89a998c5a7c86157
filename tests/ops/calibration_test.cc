#include "tilewright/calibration.h"

#include <cmath>

#include "reference/layer.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/linear.h"

namespace tilewright::test {
namespace {

using enum DType;

constexpr std::int64_t inputs = 64;
constexpr std::int64_t outputs = 48;
constexpr std::int64_t drawn_rows = 1000;

bool bounds_pairs() { return default_isa() == Isa::avx2 || default_isa() == Isa::avx512; }

/// Uniform weights lose a whole bit to that bound, which doubles one of the two sources of error.
double allowed(double error) { return bounds_pairs() ? 1.5 * error : error; }

/// Calibrates on one draw of rows and returns the int8 layer's error on another.
double int8_error(const reference::LayerValues& layer, const std::function<Array()>& draw) {
  const TestTensor weight(f32, layer.weight), bias(f32, layer.bias.value_or(Array({outputs})));
  const TestTensor gamma(f32, layer.gamma.value_or(Array({inputs}))), beta(f32, layer.beta.value_or(Array({inputs})));
  const LayerNorm norm = layer.gamma ? LayerNorm{gamma.view(), beta.view()} : LayerNorm{};
  Calibration calibration(inputs);
  for (int batch = 0; batch < 2; ++batch) calibration.observe(TestTensor(f32, draw()).view(), norm);
  const QuantizedWeights quantized = calibration.quantize(weight.view(), bias.view());
  const TestTensor x(f32, draw()), y(TensorDesc(f32, {x.desc().shape[0], outputs}));
  Linear({.x = x.desc(), .layer = Layer(quantized.tensors(norm)), .output = y.desc()})
      .run({.x = x.view(), .output = y.view()});
  return relative_l2(y.read(), reference::apply_layer(x.read(), layer).values);
}

/// Multiplies the first three columns.
Array with_outliers(Array matrix, double factor, double offset = 0) {
  for (std::int64_t i = 0; i < matrix.size(); ++i) matrix[i] = i % inputs < 3 ? matrix[i] * factor + offset : matrix[i];
  return matrix;
}

class Calibrating : public testing::Test {
 protected:
  Array rows() { return random.reals({drawn_rows, inputs}); }

  Random random{0};
  reference::LayerValues layer{random.reals({outputs, inputs}), random.reals({outputs})};
};

// Uniform values on 255 levels are off by 0.4%, on each side of the product.
TEST_F(Calibrating, OrdinaryChannels) {
  EXPECT_LT(int8_error(layer, [&] { return rows(); }), allowed(0.008));
}

TEST_F(Calibrating, BoundsPairsOfWeightsOnlyOnX86WithoutVnni) {
  Calibration calibration(inputs);
  calibration.observe(TestTensor(f32, rows()).view());
  const std::vector<std::int8_t> weight = calibration.quantize(TestTensor(f32, layer.weight).view()).weight;
  int largest = 0;
  for (std::size_t i = 0; i < weight.size(); i += 2) largest = std::max(largest, std::abs(weight[i] + weight[i + 1]));
  EXPECT_EQ(largest <= 128, bounds_pairs());
}

TEST_F(Calibrating, AfterALayerNorm) {
  layer.gamma = random.reals({inputs}, 0.5, 2);
  layer.beta = random.reals({inputs});
  EXPECT_LT(int8_error(layer, [&] { return random.reals({drawn_rows, inputs}, 40, 60); }), allowed(0.01));
}

TEST_F(Calibrating, OutlierActivationsThatTheWeightsCancel) {
  layer.weight = with_outliers(layer.weight, 1e-3);
  EXPECT_LT(int8_error(layer, [&] { return with_outliers(rows(), 1e3); }), 0.01);
}

TEST_F(Calibrating, OutlierActivationsThatDominate) {
  EXPECT_LT(int8_error(layer, [&] { return with_outliers(rows(), 100); }), 0.01);
}

TEST_F(Calibrating, ChannelsFarFromZero) {
  EXPECT_LT(int8_error(layer, [&] { return with_outliers(rows(), 1, 50); }), 0.01);
}

TEST_F(Calibrating, ChannelsThatWakeAfterCalibration) {
  int draws = 0;
  const auto draw = [&] {
    Array values = random.reals({drawn_rows, inputs}, 0, 1);
    for (std::int64_t i = 0; draws < 2 && i < values.size(); ++i) values[i] *= i % inputs < 48 ? 0.01 : 1;
    ++draws;
    return values;
  };
  EXPECT_LT(int8_error(layer, draw), 0.01);
}

TEST_F(Calibrating, DeadChannelsAndWeights) {
  EXPECT_LT(int8_error(layer, [&] { return with_outliers(rows(), 0); }), allowed(0.008));
  EXPECT_LT(int8_error(layer, [&] { return Array({drawn_rows, inputs}); }), 1e-3);
  layer.weight = Array({outputs, inputs});
  EXPECT_LT(int8_error(layer, [&] { return rows(); }), 1e-6);
}

TEST_F(Calibrating, RefusesWhatWouldGiveMeaninglessScales) {
  const TestTensor weight(f32, layer.weight), x(f32, rows()), spoiled(f32, Array({1, inputs}, NAN));
  Calibration calibration(inputs);
  EXPECT_TRUE(refuses([&] { (void)calibration.quantize(weight.view()); }, {"Calibration: no activations"}));
  EXPECT_TRUE(refuses([&] { calibration.observe(TestTensor(f32, Array({3})).view()); }, {"64 channels"}));
  calibration.observe(x.view());
  EXPECT_TRUE(refuses([&] { (void)calibration.quantize(spoiled.view()); }, {"weight holds a NaN"}));
  EXPECT_TRUE(refuses([&] { (void)calibration.quantize(weight.view(), x.view()); }, {"bias"}));
  calibration.observe(spoiled.view());
  EXPECT_TRUE(refuses([&] { (void)calibration.quantize(weight.view()); }, {"activations hold a NaN"}));
  for (const int channels : {0, 32769}) EXPECT_TRUE(refuses([&] { const Calibration wrong(channels); }, {"channels"}));
}

}  // namespace
}  // namespace tilewright::test
