// A U-Net's upsampling layer: a 2x2x2 kernel at stride 2 doubles each side, and a ReLU is applied on the way out.
#include <tilewright/conv_transpose3d.h>

#include <algorithm>

#include "example.h"

namespace tw = tilewright;

namespace {

constexpr int inputs = 16, outputs = 8, side = 5, large = 2 * side, taps = 8;
constexpr int voxels = side * side * side, large_voxels = large * large * large;

/// The kernel is the stride, so each output comes from one input voxel and one tap.
std::vector<double> upsample_by_loops(const std::vector<float>& x, const std::vector<float>& weight,
                                      const std::vector<float>& bias) {
  std::vector<double> y(outputs * large_voxels);
  for (int voxel = 0; voxel < large_voxels; ++voxel) {
    const int d = voxel / (large * large), h = voxel / large % large, w = voxel % large;
    const int source = (d / 2 * side + h / 2) * side + w / 2, tap = d % 2 * 4 + h % 2 * 2 + w % 2;
    for (int n = 0; n < outputs; ++n) {
      double sum = bias[n];
      for (int c = 0; c < inputs; ++c) sum += double{x[c * voxels + source]} * weight[(c * outputs + n) * taps + tap];
      y[n * large_voxels + voxel] = std::max(sum, 0.0);
    }
  }
  return y;
}

}  // namespace

int main() {
  const auto x_data = example::noise(inputs * voxels);
  const auto w_data = example::noise(inputs * outputs * taps);
  const auto b_data = example::noise(outputs);

  // As in PyTorch, a transposed convolution's weight has the input channels first.
  const tw::ConstTensor x(x_data.data(), {tw::DType::f32, {1, inputs, side, side, side}});
  const tw::ConstTensor w(w_data.data(), {tw::DType::f32, {inputs, outputs, 2, 2, 2}});
  const tw::ConstTensor b(b_data.data(), {tw::DType::f32, {outputs}});

  tw::ConvTranspose3dConfig config{
      .input = x.desc(), .weight = w.desc(), .bias = b.desc(), .stride = 2, .activation = tw::Activation::Kind::relu};
  config.output = {tw::DType::f32, tw::ConvTranspose3d::output_shape(config)};
  std::vector<float> y_data(config.output.element_count());

  const tw::ConvTranspose3d upsample(config);
  upsample.run({.input = x, .weight = w, .bias = b, .output = {y_data.data(), config.output}});
  return example::check("conv_transpose3d", y_data, upsample_by_loops(x_data, w_data, b_data));
}
