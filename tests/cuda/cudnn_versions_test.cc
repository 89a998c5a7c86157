// Convolutions on the host's stand-in for cuDNN, as each version.
#include "cuda/host/version.h"
#include "reference/conv3d.h"
#include "support/compare.h"
#include "support/random.h"
#include "tilewright/conv3d.h"

namespace tilewright::test {
namespace {

using enum DType;

/// Checks the result, and returns what the plan says of itself.
std::string convolve(int version, DType dtype, DType output_type, bool tf32) {
  const int usual = std::exchange(host_cudnn_version, version);
  Random random(0);
  const TestTensor x(dtype, random.reals({1, 8, 3, 4, 5})), weight(dtype, random.reals({3, 8, 2, 2, 2}));
  const TestTensor y(TensorDesc(output_type, {1, 3, 2, 3, 4}));
  const auto on_gpu = [](const TestTensor& tensor) { return Tensor(tensor.data(), tensor.desc().on(Device::cuda)); };
  const Conv3d plan(
      {.input = on_gpu(x).desc(), .weight = on_gpu(weight).desc(), .output = on_gpu(y).desc(), .tf32 = tf32});
  plan.run({.input = on_gpu(x), .weight = on_gpu(weight), .output = on_gpu(y)});
  EXPECT_TRUE(close(y.read(), reference::conv3d(x.read(), weight.read(), {}, {}), tolerance(output_type)))
      << version << " " << name_of(dtype);
  host_cudnn_version = usual;
  return plan.tiles();
}

TEST(CudnnVersions, Faulty16BitConvolutionsAreAvoided) {
  for (const DType dtype : {f16, bf16}) {
    for (const int sound : {8907, 90701, 91500, 91600}) EXPECT_EQ(convolve(sound, dtype, dtype, false), "");
    for (const int faulty : {90800, 91001}) EXPECT_TRUE(convolve(faulty, dtype, dtype, false).starts_with("in TF32"));
    EXPECT_TRUE(convolve(91401, dtype, dtype, true).starts_with("in float32"));
    EXPECT_EQ(convolve(91002, dtype, dtype, false),
              "in float32, because cuDNN 9.10.2 can give wrong 16-bit 3-D convolutions");
  }
}

TEST(CudnnVersions, FaultyTf32ConvolutionsAreAvoided) {
  // 16-bit inputs pass through TF32 unasked.
  for (const auto& [dtype, asked] : {std::pair{f32, true}, {f16, false}}) {
    for (const int sound : {90800, 91001, 91600}) EXPECT_EQ(convolve(sound, dtype, f32, asked), "");
    EXPECT_TRUE(convolve(91002, dtype, f32, asked).starts_with("in float32"));
    EXPECT_EQ(convolve(91501, dtype, f32, asked),
              "in float32, because cuDNN 9.15.1 can give wrong TF32 3-D convolutions");
  }
  EXPECT_EQ(convolve(91200, f32, f32, false), "");
}

}  // namespace
}  // namespace tilewright::test
