// Attention within one window, with both products in int8.
#include <tilewright/swin_attention_quant.h>

#include "example.h"

namespace tw = tilewright;

namespace {

constexpr int tokens = 49, head_size = 32;
constexpr float step = 1.0F / 32;  // what one int8 level of q, k and v stands for

using Bytes = std::vector<std::int8_t>;

/// With no rounding of the probabilities.
std::vector<double> attend_by_loops(const Bytes& q, const Bytes& k, const Bytes& v, double score_scale) {
  std::vector<double> result(tokens * head_size);
  for (int i = 0; i < tokens; ++i) {
    double total = 0;
    for (int j = 0; j < tokens; ++j) {
      double score = 0;
      for (int e = 0; e < head_size; ++e) score += q[i * head_size + e] * k[j * head_size + e];
      const double weight = std::exp(score * score_scale);
      for (int e = 0; e < head_size; ++e) result[i * head_size + e] += weight * v[j * head_size + e] * step;
      total += weight;
    }
    for (int e = 0; e < head_size; ++e) result[i * head_size + e] /= total;
  }
  return result;
}

}  // namespace

int main() {
  const auto draw = [] { return example::noise<std::int8_t>(tokens * head_size, 127); };
  const Bytes q = draw(), k = draw(), v = draw();
  std::vector<float> result(q.size());
  const float score_scale = step * step / std::sqrt(float{head_size}), levels = 127, output_scale = step / levels;

  // A stride of 0 gives every column the same scale.
  const tw::TensorDesc per_key(tw::DType::f32, {tokens}, {0}), per_channel(tw::DType::f32, {head_size}, {0});
  const tw::TensorDesc head(tw::DType::i8, {1, 1, tokens, head_size}), output(tw::DType::f32, head.shape);
  const tw::SwinAttentionQuant attention({.q = head,
                                          .k = head,
                                          .v = head,
                                          .score_scale = per_key,
                                          .quant_scale = per_key,
                                          .output_scale = per_channel,
                                          .output = output});
  attention.run({.q = {q.data(), head},
                 .k = {k.data(), head},
                 .v = {v.data(), head},
                 .score_scale = {&score_scale, per_key},
                 .quant_scale = {&levels, per_key},
                 .output_scale = {&output_scale, per_channel},
                 .output = {result.data(), output}});

  // The bound is what 127 levels of probability cost.
  return example::check("swin_attention_quant", result, attend_by_loops(q, k, v, score_scale), 0.03);
}
