#include "reference/swin.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tilewright::reference {
namespace {

using std::int64_t;

/// The relative error allowed to the float32 steps before quantisation: 16 roundings, all in one direction.
constexpr double float32_error = 16 * 0x1p-24;

/// NaN passes through.
double quantise(double value) { return std::clamp(std::rint(value), -128.0, 127.0); }

struct Quantised {
  double value;
  double doubt;  ///< how many steps away a float32 computation may land
};

std::vector<Quantised> quantise_token(const SwinInputs& in, int64_t token) {
  const int64_t channels = in.gamma.size();
  const double* x = &in.x.values[token * channels];
  const auto count = static_cast<double>(channels);
  double mean = 0, mean_magnitude = 0, variance = 0;
  for (int64_t c = 0; c < channels; ++c) mean += x[c], mean_magnitude += std::abs(x[c]) / count;
  mean /= count;
  for (int64_t c = 0; c < channels; ++c) variance += (x[c] - mean) * (x[c] - mean) / count;
  const double deviation = std::sqrt(variance + in.eps);

  std::vector<Quantised> result;
  for (int64_t c = 0; c < channels; ++c) {
    const double v = (x[c] - mean) / deviation * in.gamma[c] + in.beta[c];
    const double level = v * in.quant_scale[c] + in.quant_offset[c];
    const double v_terms = (std::abs(x[c]) + mean_magnitude) / deviation * std::abs(in.gamma[c]) + std::abs(in.beta[c]);
    const double error = float32_error * (v_terms * std::abs(in.quant_scale[c]) + std::abs(in.quant_offset[c]));
    result.push_back({quantise(level), quantise(level + error) - quantise(level - error)});
  }
  return result;
}

}  // namespace

SwinOutputs swin_ln_qkv_quant(const SwinInputs& in) {
  const int64_t channels = in.gamma.size(), head_size = channels / in.heads;
  const auto [height, width] = in.size;
  const auto [window_height, window_width] = in.window;
  const int64_t down = height / window_height, across = width / window_width, tokens = window_height * window_width;
  const Array weight = in.weight.shape[0] == channels ? transpose(in.weight, {1, 0}) : in.weight;

  SwinOutputs out;
  out.qkv.fill(Array({in.x.shape[0] * down * across, in.heads, tokens, head_size}));
  out.slack = out.qkv;
  for (int64_t place = 0; place < in.x.shape[0] * height * width; ++place) {
    // (i, j) is a place in the rolled map.
    const int64_t b = place / (height * width), i = place / width % height, j = place % width;
    const auto u = quantise_token(in, (b * height + (i + in.shift[0]) % height) * width + (j + in.shift[1]) % width);
    const int64_t window = (b * down + i / window_height) * across + j / window_width;
    const int64_t position = i % window_height * window_width + j % window_width;
    for (int64_t column = 0; column < 3 * channels; ++column) {
      double sum = in.bias ? (*in.bias)[column] : 0, slack = 0;
      for (int64_t c = 0; c < channels; ++c) {
        sum += u[c].value * weight[column * channels + c];
        slack += u[c].doubt * std::abs(weight[column * channels + c]);
      }
      const int64_t head = column % channels / head_size;
      const int64_t at = ((window * in.heads + head) * tokens + position) * head_size + column % head_size;
      out.qkv[column / channels][at] = sum * in.dequant_scale[column];
      out.slack[column / channels][at] = slack * std::abs(in.dequant_scale[column]);
    }
  }
  return out;
}

}  // namespace tilewright::reference
