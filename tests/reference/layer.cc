#include "reference/layer.h"

#include <algorithm>
#include <cmath>

namespace tilewright::reference {
namespace {

using std::int64_t;

/// The relative error allowed to a few float32 steps: 16 roundings, all in one direction.
constexpr double float32_error = 16 * 0x1p-24;

/// NaN passes through.
double quantise(double value) { return std::clamp(std::rint(value), -128.0, 127.0); }

/// The slack is how many levels away a float32 computation may land.
Approximation quantise(Approximation input, const Array& scale, const Array& offset, double nudge) {
  for (int64_t i = 0; i < input.values.size(); ++i) {
    const int64_t c = i % scale.size();
    const double scaled = std::isfinite(input.values[i]) ? input.values[i] * scale[c] : NAN;
    const double level = scaled + offset[c] + nudge;
    const double error = input.slack[i] * std::abs(scale[c]) + 0x1p-23 * (std::abs(scaled) + std::abs(offset[c]));
    input.values[i] = quantise(level);
    input.slack[i] = quantise(level + error) - quantise(level - error);
  }
  return input;
}

}  // namespace

Approximation layer_norm(const Array& x, const LayerValues& layer) {
  Approximation out{x, Array(x.shape)};
  if (!layer.gamma || !layer.beta) return out;
  const Array &gamma = *layer.gamma, &beta = *layer.beta;
  const int64_t channels = gamma.size();
  const auto count = static_cast<double>(channels);
  for (int64_t row = 0; row < x.size(); row += channels) {
    double mean = 0, mean_magnitude = 0, variance = 0;
    for (int64_t c = 0; c < channels; ++c) mean += x[row + c], mean_magnitude += std::abs(x[row + c]) / count;
    mean /= count;
    for (int64_t c = 0; c < channels; ++c) variance += (x[row + c] - mean) * (x[row + c] - mean) / count;
    const double deviation = std::sqrt(variance + layer.eps);
    for (int64_t c = 0; c < channels; ++c) {
      out.values[row + c] = (x[row + c] - mean) / deviation * gamma[c] + beta[c];
      const double terms = (std::abs(x[row + c]) + mean_magnitude) / deviation * std::abs(gamma[c]) + std::abs(beta[c]);
      out.slack[row + c] = float32_error * terms;
    }
  }
  return out;
}

Approximation project(const Approximation& input, const LayerValues& layer) {
  const int64_t columns = layer.weight.shape[0], depth = layer.weight.shape[1];
  const bool int8 = layer.quant_scale && layer.quant_offset;
  const Approximation left = int8 ? quantise(input, *layer.quant_scale, *layer.quant_offset, layer.nudge) : input;
  const double summing = int8 ? 0 : static_cast<double>(depth + 2) * 0x1p-24;
  Shape shape = input.values.shape;
  shape.back() = columns;
  Approximation out{Array(shape), Array(shape)};
  for (int64_t i = 0; i < out.values.size(); ++i) {
    const int64_t row = i / columns * depth, column = i % columns;
    double sum = layer.bias ? (*layer.bias)[column] : 0, slack = summing * std::abs(sum);
    for (int64_t c = 0; c < depth; ++c) {
      const double value = left.values[row + c], weight = layer.weight[column * depth + c];
      sum += value * weight;
      slack += (left.slack[row + c] + (summing + layer.input_rounding) * std::abs(value)) * std::abs(weight);
    }
    const double scale = layer.dequant_scale ? (*layer.dequant_scale)[column] : 1;
    out.values[i] = sum * scale;
    out.slack[i] = slack * std::abs(scale);
  }
  return out;
}

}  // namespace tilewright::reference
