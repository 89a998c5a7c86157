#include "cuda/gpu.h"
#include "support/refusal.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {
namespace {

TEST(NoGpu, PlansAndMemoryAreRefusedWithTheCause) {
  if (has_gpu()) GTEST_SKIP() << "there is a GPU";
  const auto desc = [](const Dims& shape) { return TensorDesc(DType::f32, shape).on(Device::cuda); };
  const TensorDesc matrix = desc({2, 2}), volume = desc({1, 1, 1, 1, 1});
  EXPECT_TRUE(refuses_plan<Matmul>(MatmulConfig{.a = matrix, .b = matrix, .output = matrix}, {"matmul: ", "GPU"}));
  EXPECT_TRUE(refuses_plan<Conv3d>(Conv3dConfig{.input = volume, .weight = volume, .output = volume}, {"GPU"}));
  EXPECT_TRUE(refuses([] { cuda::allocate(16); }, {"GPU"}));
  EXPECT_TRUE(refuses([] { cuda::synchronize(); }, {"GPU"}));
}

}  // namespace
}  // namespace tilewright::test
