#include "reference/conv_transpose3d.h"

namespace tilewright::reference {

// Each input voxel adds a scaled copy of the kernel to the output.
Array conv_transpose3d(const Array& input, const Array& weight, const std::optional<Array>& bias,
                       const ConvTranspose3dParams& params) {
  using std::int64_t;
  const int64_t inputs = input.shape[1], group_outputs = weight.shape[1], outputs = group_outputs * params.groups;
  Shape shape{input.shape[0]};
  for (int axis = 0; axis < 3; ++axis) {
    shape.push_back((input.shape[2 + axis] - 1) * params.stride[axis] - 2 * params.padding[axis] +
                    params.dilation[axis] * (weight.shape[2 + axis] - 1) + params.output_padding[axis] + 1);
  }
  shape.push_back(outputs);
  // With channels last, the inner loop runs along memory.
  const Array x = transpose(input, {0, 2, 3, 4, 1}), w = transpose(weight, {2, 3, 4, 0, 1});
  Array y = bias ? broadcast_to(*bias, shape) : Array(shape);
  const Shape voxels(x.shape.begin(), x.shape.end() - 1), kernel(w.shape.begin(), w.shape.begin() + 3);

  Shape in(4), tap(3);
  for (int64_t from = 0; from < element_count(voxels); ++from, advance(in, voxels)) {
    for (int64_t t = 0; t < element_count(kernel); ++t, advance(tap, kernel)) {
      int64_t to = in[0];
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const int64_t at =
            in[1 + axis] * params.stride[axis] + tap[axis] * params.dilation[axis] - params.padding[axis];
        inside = inside && at >= 0 && at < shape[1 + axis];
        to = to * shape[1 + axis] + at;
      }
      for (int64_t c = 0; c < inputs && inside; ++c) {
        const int64_t group = c / (inputs / params.groups);
        for (int64_t o = 0; o < group_outputs; ++o) {
          y[to * outputs + group * group_outputs + o] += x[from * inputs + c] * w[(t * inputs + c) * group_outputs + o];
        }
      }
    }
  }
  return transpose(y, {0, 4, 1, 2, 3});
}

}  // namespace tilewright::reference
