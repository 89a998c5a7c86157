// Attention scores, q @ transpose(k), where all heads share one k.
#include <tilewright/batch_matmul.h>

#include "example.h"

namespace tw = tilewright;

int main() {
  constexpr int heads = 6, tokens = 49, depth = 32;
  const auto q_data = example::noise(heads * tokens * depth);
  const auto k_data = example::noise(tokens * depth);
  const tw::ConstTensor q(q_data.data(), {tw::DType::f32, {heads, tokens, depth}});
  const tw::ConstTensor k(k_data.data(), {tw::DType::f32, {tokens, depth}});

  tw::BatchMatmulConfig config{.lhs = q.desc(), .rhs = k.desc(), .adj_y = true};
  config.output = {tw::DType::f32, tw::BatchMatmul::output_shape(config)};
  std::vector<float> scores(config.output.element_count());

  // Without a workspace, run() uses one that the calling thread keeps.
  tw::BatchMatmul(config).run({.lhs = q, .rhs = k, .output = {scores.data(), config.output}});

  std::vector<double> expected;
  for (int query = 0; query < heads * tokens; ++query) {
    for (int key = 0; key < tokens; ++key) {
      double sum = 0;
      for (int e = 0; e < depth; ++e) sum += double{q_data[query * depth + e]} * k_data[key * depth + e];
      expected.push_back(sum);
    }
  }
  return example::check("batch_matmul", scores, expected);
}
