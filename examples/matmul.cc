// A linear layer, y = x @ transpose(w) + bias. The transpose is only a view, and the weight is packed once.
#include <tilewright/matmul.h>

#include "example.h"

namespace tw = tilewright;

int main() {
  constexpr int rows = 50, inputs = 96, outputs = 70;
  const auto x_data = example::noise(rows * inputs);
  const auto w_data = example::noise(outputs * inputs);
  const auto bias_data = example::noise(outputs);
  std::vector<float> y_data(rows * outputs);

  const tw::ConstTensor x(x_data.data(), {tw::DType::f32, {rows, inputs}});
  const tw::ConstTensor w(w_data.data(), tw::TensorDesc(tw::DType::f32, {outputs, inputs}).permuted({1, 0}));
  const tw::ConstTensor bias(bias_data.data(), {tw::DType::f32, {outputs}});
  const tw::Tensor y(y_data.data(), {tw::DType::f32, {rows, outputs}});

  // Once, when the model is loaded.
  const tw::Matmul linear({.a = x.desc(), .b = w.desc(), .bias = bias.desc(), .output = y.desc()});
  const tw::PackedWeight packed = linear.pack(w);
  std::vector<std::byte> workspace(linear.workspace().most);

  // For each input. This allocates nothing.
  linear.run({.a = x, .b = packed, .bias = bias, .output = y}, workspace);

  std::vector<double> expected;
  for (int m = 0; m < rows; ++m) {
    for (int n = 0; n < outputs; ++n) {
      double sum = bias_data[n];
      for (int k = 0; k < inputs; ++k) sum += double{x_data[m * inputs + k]} * w_data[n * inputs + k];
      expected.push_back(sum);
    }
  }
  return example::check("matmul", y_data, expected);
}
