#include "reference/swin.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "reference/activation.h"

namespace tilewright::reference {
namespace {

using std::int64_t;

/// [B*windows,tokens,H], with zeros for padding.
Array in_window_order(const Array& maps, const Windows& windows) {
  const Array sources = token_sources(windows);
  const int64_t channels = maps.shape.back(), per_map = element_count(windows.size);
  Array out({maps.shape[0] * sources.shape[0], sources.shape[1], channels});
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t token = i / channels;
    const auto source = static_cast<int64_t>(sources[token % sources.size()]);
    if (source >= 0) out[i] = maps[(token / sources.size() * per_map + source) * channels + i % channels];
  }
  return out;
}

std::array<Array, 3> split_heads(const Array& joined, int64_t heads) {
  const int64_t windows = joined.shape[0], tokens = joined.shape[1], head_size = joined.shape[2] / 3 / heads;
  const Array all = transpose(reshape(joined, {windows, tokens, 3, heads, head_size}), {2, 0, 3, 1, 4});
  const auto part = [&](int64_t which) {
    const auto first = all.values.begin() + which * all.size() / 3;
    return Array({windows, heads, tokens, head_size}, {first, first + all.size() / 3});
  };
  return {part(0), part(1), part(2)};
}

Array plus(Array a, const Array& b) {
  for (int64_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

/// Replaces scores by their softmax.
void softmax(std::vector<double>& scores) {
  double largest = -HUGE_VAL, total = 0;
  for (const double score : scores) largest = std::fmax(largest, score);
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
}

}  // namespace

SwinOutputs swin_ln_qkv(const Array& x, const LayerValues& layer, int64_t heads, const Windows& windows) {
  const Approximation normal = layer_norm(x, layer);
  const Approximation joined =
      project({in_window_order(normal.values, windows), in_window_order(normal.slack, windows)}, layer);
  return {split_heads(joined.values, heads), split_heads(joined.slack, heads)};
}

SwinOutputs swin_ln_qkv_quant(const SwinInputs& in) {
  const Array weight = in.weight.shape[0] == in.gamma.size() ? transpose(in.weight, {1, 0}) : in.weight;
  return swin_ln_qkv(in.x,
                     {weight, in.bias, in.gamma, in.beta, in.eps, in.quant_scale, in.quant_offset, in.dequant_scale},
                     in.heads, {in.size, in.window, in.shift, in.roll_first});
}

Approximation window_attention(const std::array<Array, 3>& qkv, const std::optional<Array>& bias, double scale,
                               const Windows& windows) {
  const auto& [q, k, v] = qkv;
  const int64_t heads = q.shape[1], tokens = q.shape[2], head_size = q.shape[3], per_map = element_count(windows.size);
  const Array sources = token_sources(windows), regions = token_regions(windows);
  const Shape shape{q.shape[0] / sources.shape[0], per_map, heads * head_size};
  Approximation out{Array(shape), Array(shape)};
  for (int64_t row = 0; row < q.size() / head_size; ++row) {
    const int64_t query = row % tokens, head = row / tokens % heads, window = row / tokens / heads;
    const int64_t first_key = row - query, first_token = window % sources.shape[0] * tokens;
    const auto source = static_cast<int64_t>(sources[first_token + query]);
    if (source < 0) continue;
    std::vector<double> shares, errors;
    for (int64_t key = 0; key < tokens; ++key) {
      double score = 0, magnitude = 0;
      for (int64_t e = 0; e < head_size; ++e) {
        const double term = q[row * head_size + e] * k[(first_key + key) * head_size + e];
        score += term, magnitude += std::abs(term * scale);
      }
      const double added = bias ? (*bias)[(head * tokens + query) * tokens + key] : 0;
      const double mask = regions[first_token + query] == regions[first_token + key] ? 0 : -100;
      shares.push_back(score * scale + added + mask);
      errors.push_back(0x1p-24 * (static_cast<double>(head_size + 8) * magnitude + 8 * (std::abs(added) - mask)));
    }
    softmax(shares);
    double common_error = 0x1p-24 * static_cast<double>(tokens + 32);
    for (int64_t key = 0; key < tokens; ++key) common_error += shares[key] > 0 ? shares[key] * errors[key] : 0;
    for (int64_t e = 0; e < head_size; ++e) {
      const int64_t at = ((window / sources.shape[0] * per_map + source) * heads + head) * head_size + e;
      for (int64_t key = 0; key < tokens; ++key) {
        const double value = v[(first_key + key) * head_size + e], term = shares[key] * value;
        out.values[at] += term;
        // Shares too small for a normal float32 are dropped.
        out.slack[at] +=
            (term != 0 ? 2 * std::abs(term) * (errors[key] + common_error) : 0) + 0x1p-125 * std::abs(value);
      }
    }
  }
  return out;
}

Array mlp(const Array& x, const LayerValues& first, const LayerValues& second, const Activation& activation) {
  return apply_layer(activate(apply_layer(x, first).values, activation), second).values;
}

Array swin_block(const Array& x, const SwinBlockValues& block) {
  const SwinOutputs heads = swin_ln_qkv(x, block.layers[0], block.heads, block.windows);
  const Array mixed = window_attention(heads.qkv, block.bias, block.scale, block.windows).values;
  const Array y = plus(x, apply_layer(mixed, block.layers[1]).values);
  return plus(y, mlp(y, block.layers[2], block.layers[3], block.activation));
}

}  // namespace tilewright::reference
