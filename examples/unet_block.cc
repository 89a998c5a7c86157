// A U-Net block, twice (convolution, InstanceNorm, LeakyReLU), in three passes over memory:
//
//   1. The first convolution gathers its output's statistics as it writes.
//   2. The second normalises and activates that output as it reads, and gathers its own statistics.
//   3. GroupNorm writes the result into half of the decoder's input, so the skip connection needs no concatenation.
#include <tilewright/conv3d.h>
#include <tilewright/group_norm.h>

#include "example.h"

namespace tw = tilewright;

namespace {

constexpr int inputs = 4, channels = 16, side = 8, plane = side * side, voxels = side * plane, taps = 27;

/// Volumes are channels last.
std::vector<double> convolve_by_loops(const std::vector<double>& x, const std::vector<float>& weight) {
  const auto inside = [](int index) { return index >= 0 && index < side; };
  const int count = static_cast<int>(x.size()) / voxels;
  std::vector<double> y(voxels * channels);
  for (int voxel = 0; voxel < voxels; ++voxel) {
    for (int tap = 0; tap < taps; ++tap) {
      const int d = voxel / plane + tap / 9 - 1;
      const int h = voxel / side % side + tap / 3 % 3 - 1;
      const int w = voxel % side + tap % 3 - 1;
      if (!inside(d) || !inside(h) || !inside(w)) continue;
      for (int n = 0; n < channels; ++n) {
        for (int c = 0; c < count; ++c) {
          y[voxel * channels + n] += x[(d * plane + h * side + w) * count + c] * weight[(n * count + c) * taps + tap];
        }
      }
    }
  }
  return y;
}

std::vector<double> normalize_by_loops(std::vector<double> x, const std::vector<float>& gamma,
                                       const std::vector<float>& beta) {
  for (int c = 0; c < channels; ++c) {
    double mean = 0, variance = 0;
    for (int i = c; i < voxels * channels; i += channels) mean += x[i] / voxels;
    for (int i = c; i < voxels * channels; i += channels) variance += (x[i] - mean) * (x[i] - mean) / voxels;
    for (int i = c; i < voxels * channels; i += channels) {
      const double value = (x[i] - mean) / std::sqrt(variance + 1e-5) * gamma[c] + beta[c];
      x[i] = value < 0 ? 0.01 * value : value;
    }
  }
  return x;
}

}  // namespace

int main() {
  using enum tw::DType;
  constexpr tw::Format format = tw::Format::NDHWC;
  const auto x_data = example::noise(voxels * inputs);
  const auto w1_data = example::noise(channels * inputs * taps), w2_data = example::noise(channels * channels * taps);
  const auto gamma1 = example::noise(channels), beta1 = example::noise(channels);
  const auto gamma2 = example::noise(channels), beta2 = example::noise(channels);
  std::vector<float> y1_data(voxels * channels), y2_data(voxels * channels), joined(voxels * 2 * channels);
  std::vector<float> s1_data(channels * 2), s2_data(channels * 2);

  const tw::TensorDesc volume(f32, {1, side, side, side, channels}), row(f32, {channels}), pairs(f32, {1, channels, 2});
  const tw::ConstTensor x(x_data.data(), {f32, {1, side, side, side, inputs}});
  const tw::ConstTensor w1(w1_data.data(), {f32, {channels, inputs, 3, 3, 3}});
  const tw::ConstTensor w2(w2_data.data(), {f32, {channels, channels, 3, 3, 3}});
  const tw::Tensor y1(y1_data.data(), volume), y2(y2_data.data(), volume);
  const tw::Tensor s1(s1_data.data(), pairs), s2(s2_data.data(), pairs);
  // A slice has its own shape and the whole tensor's strides. This one is the upper half of the channels.
  const tw::TensorDesc whole(f32, {1, side, side, side, 2 * channels});
  const tw::Tensor skip(joined.data() + channels, {f32, volume.shape, whole.strides});

  const tw::Norm norm{.statistics = pairs, .gamma = row, .beta = row, .activation = tw::Activation::Kind::leaky_relu};
  const tw::Conv3d first({.input = x.desc(),
                          .weight = w1.desc(),
                          .output = volume,
                          .padding = 1,
                          .input_format = format,
                          .output_format = format,
                          .statistics = pairs});
  const tw::Conv3d second({.input = volume,
                           .weight = w2.desc(),
                           .output = volume,
                           .padding = 1,
                           .input_format = format,
                           .output_format = format,
                           .statistics = pairs,
                           .input_norm = norm});
  const tw::GroupNorm last(
      {.input = volume, .norm = norm, .output = skip.desc(), .input_format = format, .output_format = format});

  const tw::NormArgs norm1{.statistics = s1, .gamma = {gamma1.data(), row}, .beta = {beta1.data(), row}};
  const tw::NormArgs norm2{.statistics = s2, .gamma = {gamma2.data(), row}, .beta = {beta2.data(), row}};
  first.run({.input = x, .weight = w1, .output = y1, .statistics = s1});
  second.run({.input = y1, .weight = w2, .output = y2, .statistics = s2, .input_norm = norm1});
  last.run({.input = y2, .norm = norm2, .output = skip});

  const auto middle = normalize_by_loops(convolve_by_loops({x_data.begin(), x_data.end()}, w1_data), gamma1, beta1);
  const auto result = normalize_by_loops(convolve_by_loops(middle, w2_data), gamma2, beta2);
  std::vector<double> expected(joined.size());
  for (int i = 0; i < voxels * channels; ++i) expected[(i / channels * 2 + 1) * channels + i % channels] = result[i];
  return example::check("U-Net block", joined, expected);
}
