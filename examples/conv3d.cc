// A 3x3x3 layer that reads channels first and writes channels last: all at once, and then one depth slice at a time.
#include <tilewright/conv3d.h>

#include <algorithm>

#include "example.h"

namespace tw = tilewright;

namespace {

constexpr int inputs = 4, outputs = 10, side = 8, plane = side * side, voxels = side * plane, taps = 27;

std::vector<double> convolve_by_loops(const std::vector<float>& x, const std::vector<float>& weight) {
  const auto inside = [](int index) { return index >= 0 && index < side; };
  std::vector<double> y(voxels * outputs);
  for (int voxel = 0; voxel < voxels; ++voxel) {
    for (int tap = 0; tap < taps; ++tap) {
      const int d = voxel / plane + tap / 9 - 1;
      const int h = voxel / side % side + tap / 3 % 3 - 1;
      const int w = voxel % side + tap % 3 - 1;
      if (!inside(d) || !inside(h) || !inside(w)) continue;
      for (int n = 0; n < outputs; ++n) {
        for (int c = 0; c < inputs; ++c) {
          const double value = x[c * voxels + d * plane + h * side + w];
          y[voxel * outputs + n] += value * weight[(n * inputs + c) * taps + tap];
        }
      }
    }
  }
  return y;
}

}  // namespace

int main() {
  const auto x_data = example::noise(inputs * voxels);
  const auto w_data = example::noise(outputs * inputs * taps);
  std::vector<float> y_data(voxels * outputs);

  const tw::ConstTensor x(x_data.data(), {tw::DType::f32, {1, inputs, side, side, side}});
  const tw::ConstTensor w(w_data.data(), {tw::DType::f32, {outputs, inputs, 3, 3, 3}});
  const tw::Tensor y(y_data.data(), {tw::DType::f32, {1, side, side, side, outputs}});

  const tw::Conv3d conv(
      {.input = x.desc(), .weight = w.desc(), .output = y.desc(), .padding = 1, .output_format = tw::Format::NDHWC});
  const tw::PackedWeight packed = conv.pack(w);
  const tw::Conv3dArgs args{.input = x, .weight = packed, .output = y};

  // Any size from `least` upward gives the same bits, and `most` is the fastest.
  std::vector<std::byte> workspace(conv.workspace().most);
  conv.run(args, workspace);

  const std::vector<double> expected = convolve_by_loops(x_data, w_data);
  if (example::check("conv3d", y_data, expected) != EXIT_SUCCESS) return EXIT_FAILURE;

  // A runtime with its own scheduler asks for any blocks of the output, each on the calling thread.
  std::fill(y_data.begin(), y_data.end(), NAN);
  for (int d = 0; d < side; ++d) {
    conv.run_tile(args, {.channels = {0, outputs}, .depth = {d, d + 1}, .plane = {0, plane}}, workspace);
  }
  return example::check("conv3d by tiles", y_data, expected);
}
