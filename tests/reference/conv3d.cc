#include "reference/conv3d.h"

namespace tilewright::reference {

Array conv3d(const Array& input, const Array& weight, const std::optional<Array>& bias, const Conv3dParams& params) {
  using std::int64_t;
  Shape shape{input.shape[0], weight.shape[0]};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t padded = params.pad_before[axis] + input.shape[2 + axis] + params.pad_after[axis];
    shape.push_back((padded - params.dilation[axis] * (weight.shape[2 + axis] - 1) - 1) / params.stride[axis] + 1);
  }
  // With channels last, the sum over a group's channels runs along memory.
  const Array x = transpose(input, {0, 2, 3, 4, 1}), w = transpose(weight, {0, 2, 3, 4, 1});
  const Shape kernel(weight.shape.begin() + 2, weight.shape.end());
  const int64_t taps = element_count(kernel), channels = input.shape[1], group_channels = weight.shape[1];

  Array y(shape);
  Shape out(5), tap(3);
  for (double& sum : y.values) {
    const int64_t group = out[1] / (shape[1] / params.groups);
    sum = bias ? (*bias)[out[1]] : 0;
    for (int64_t t = 0; t < taps; ++t, advance(tap, kernel)) {
      int64_t voxel = out[0];
      bool inside = true;
      for (int axis = 0; axis < 3 && inside; ++axis) {
        const int64_t at =
            out[2 + axis] * params.stride[axis] + tap[axis] * params.dilation[axis] - params.pad_before[axis];
        inside = at >= 0 && at < input.shape[2 + axis];
        voxel = voxel * input.shape[2 + axis] + at;
      }
      double dot = 0;
      for (int64_t c = 0; c < group_channels; ++c) {
        const double value = inside ? x[voxel * channels + group * group_channels + c] : 0;
        dot += value * w[(out[1] * taps + t) * group_channels + c];
      }
      sum += dot;
    }
    advance(out, shape);
  }
  return y;
}

}  // namespace tilewright::reference
