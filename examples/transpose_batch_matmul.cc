// One projection per head, on activations that are stored, and stay, as [token, head, channel].
#include <tilewright/transpose_batch_matmul.h>

#include "example.h"

namespace tw = tilewright;

int main() {
  constexpr int tokens = 20, heads = 4, inputs = 64, outputs = 24;
  const auto x_data = example::noise(tokens * heads * inputs);
  const auto w_data = example::noise(heads * inputs * outputs);
  std::vector<float> y_data(tokens * heads * outputs);

  const tw::ConstTensor x(x_data.data(), {tw::DType::f32, {tokens, heads, inputs}});
  const tw::ConstTensor w(w_data.data(), {tw::DType::f32, {heads, inputs, outputs}});
  const tw::Tensor y(y_data.data(), {tw::DType::f32, {tokens, heads, outputs}});

  const tw::TransposeBatchMatmul project(
      {.x1 = x.desc(), .x2 = w.desc(), .output = y.desc(), .perm_x1 = {1, 0, 2}, .perm_y = {1, 0, 2}});
  project.run({.x1 = x, .x2 = w, .output = y});

  std::vector<double> expected;
  for (int row = 0; row < tokens * heads; ++row) {
    const int head = row % heads;
    for (int n = 0; n < outputs; ++n) {
      double sum = 0;
      for (int k = 0; k < inputs; ++k) {
        sum += double{x_data[row * inputs + k]} * w_data[(head * inputs + k) * outputs + n];
      }
      expected.push_back(sum);
    }
  }
  return example::check("transpose_batch_matmul", y_data, expected);
}
