// The front of a shifted Swin block: LayerNorm, roll, window partition, int8 QKV projection and head split.
#include <tilewright/swin_ln_qkv_quant.h>

#include <algorithm>

#include "example.h"

namespace tw = tilewright;

namespace {

constexpr int side = 14, window = 7, shift = 3, heads = 2, head_size = 32;
constexpr int tokens = side * side, channels = heads * head_size, across = side / window,
              window_tokens = window * window;

struct Block {
  std::vector<float> gamma = example::noise(channels);
  std::vector<float> beta = example::noise(channels);
  std::vector<float> quant_scale = std::vector<float>(channels, 40);
  std::vector<float> quant_offset = example::noise(channels);
  std::vector<std::int8_t> weight = example::noise<std::int8_t>(3 * channels * channels, 127);
  std::vector<float> dequant_scale = std::vector<float>(3 * channels, 1e-4F);
};

std::vector<double> quantise_token(const float* token, const Block& block) {
  double mean = 0, variance = 0;
  for (int c = 0; c < channels; ++c) mean += double{token[c]} / channels;
  for (int c = 0; c < channels; ++c) variance += (token[c] - mean) * (token[c] - mean) / channels;
  std::vector<double> levels(channels);
  for (int c = 0; c < channels; ++c) {
    const double normal = (token[c] - mean) / std::sqrt(variance + 1e-5) * block.gamma[c] + block.beta[c];
    levels[c] = std::clamp(std::nearbyint(normal * block.quant_scale[c] + block.quant_offset[c]), -128.0, 127.0);
  }
  return levels;
}

/// q, k and v, one after the other.
std::vector<double> project_by_loops(const std::vector<float>& x, const Block& block) {
  std::vector<double> qkv(3 * tokens * channels);
  for (int token = 0; token < tokens; ++token) {
    const std::vector<double> levels = quantise_token(&x[token * channels], block);
    const int i = (token / side - shift + side) % side, j = (token % side - shift + side) % side;
    const int which = i / window * across + j / window, position = i % window * window + j % window;
    for (int n = 0; n < 3 * channels; ++n) {
      double sum = 0;
      for (int c = 0; c < channels; ++c) sum += levels[c] * block.weight[n * channels + c];
      const int row = (which * heads + n / head_size % heads) * window_tokens + position;
      qkv[n / channels * tokens * channels + row * head_size + n % head_size] = sum * block.dequant_scale[n];
    }
  }
  return qkv;
}

}  // namespace

int main() {
  const Block block;
  const auto x = example::noise(tokens * channels);
  std::vector<float> qkv(3 * tokens * channels);

  const tw::TensorDesc per_channel(tw::DType::f32, {channels});
  const tw::TensorDesc output(tw::DType::f32, {across * across, heads, window_tokens, head_size});
  const tw::SwinLnQkvQuantConfig config{.x = {tw::DType::f32, {1, tokens, channels}},
                                        .gamma = per_channel,
                                        .beta = per_channel,
                                        .weight = {tw::DType::i8, {3 * channels, channels}},
                                        .quant_scale = per_channel,
                                        .quant_offset = per_channel,
                                        .dequant_scale = {tw::DType::f32, {3 * channels}},
                                        .q = output,
                                        .k = output,
                                        .v = output,
                                        .heads = heads,
                                        .size = side,
                                        .window = window,
                                        .shift = shift};
  const tw::SwinLnQkvQuant front(config);
  front.run({.x = {x.data(), config.x},
             .gamma = {block.gamma.data(), per_channel},
             .beta = {block.beta.data(), per_channel},
             .weight = {block.weight.data(), config.weight},
             .quant_scale = {block.quant_scale.data(), per_channel},
             .quant_offset = {block.quant_offset.data(), per_channel},
             .dequant_scale = {block.dequant_scale.data(), config.dequant_scale},
             .q = {&qkv[0], output},
             .k = {&qkv[tokens * channels], output},
             .v = {&qkv[2 * tokens * channels], output}});

  // The bound allows for a value so near a tie that float32 and double round it to different int8 levels.
  return example::check("swin_ln_qkv_quant", qkv, project_by_loops(x, block), 1e-3);
}
