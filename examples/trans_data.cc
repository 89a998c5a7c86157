// Stores a volume with its channels in blocks of 16. Its 20 channels take two blocks; the rest is written as zero.
#include <tilewright/trans_data.h>

#include "example.h"

namespace tw = tilewright;

int main() {
  constexpr int channels = 20, depth = 3, height = 5, width = 7, c0 = 16;
  const tw::TensorDesc plain(tw::DType::f32, {1, channels, depth, height, width});
  const tw::TensorDesc blocked(tw::DType::f32, tw::stored_shape(tw::Format::NDC1HWC0, plain.shape, c0));
  const auto x = example::noise(plain.element_count());
  std::vector<float> y(blocked.element_count(), NAN);

  const tw::TransData convert(
      {.input = plain, .output = blocked, .input_format = tw::Format::NCDHW, .output_format = tw::Format::NDC1HWC0});
  convert.run({.input = {x.data(), plain}, .output = {y.data(), blocked}});

  constexpr int c1 = (channels + c0 - 1) / c0, plane = height * width;
  std::vector<double> expected(depth * c1 * plane * c0);
  for (int c = 0; c < channels; ++c) {
    for (int d = 0; d < depth; ++d) {
      for (int p = 0; p < plane; ++p) {
        expected[((d * c1 + c / c0) * plane + p) * c0 + c % c0] = x[(c * depth + d) * plane + p];
      }
    }
  }
  return example::check("trans_data", y, expected, 0);
}
