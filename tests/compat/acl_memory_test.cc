#include <malloc.h>

#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_convolution.h"
#include "compat/acl_support.h"

namespace tilewright::test {
namespace {

using enum DType;

std::int64_t bytes_in_use() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// Four first phases: two that run, one that is dropped and one that is refused. Turns differ in their shapes.
void use(std::int64_t turn) {
  const std::int64_t m = 1 + turn % 29, k = 1 + turn % 31, n = 1 + turn % 37;
  const DeviceTensor a({f32, {1, m, k}}), b({f16, {1, k, n}}), product({f32, {1, m, n}});
  Planned planned;
  ASSERT_OK(aclnnBatchMatMulGetWorkspaceSize(a, b, product, 0, &planned.size, &planned.executor));
  ASSERT_OK(queue(aclnnBatchMatMul, planned));
  ASSERT_OK(aclnnBatchMatMulGetWorkspaceSize(a, b, product, 0, &planned.size, &planned.executor));
  ASSERT_OK(aclDestroyAclOpExecutor(planned.executor));

  const DeviceTensor x({f32, {1, k, 1, 2, m}}), weight({f32, {n, k, 1, 1, 1}}), y({f32, {1, n, 1, 2, m}});
  const auto ones = int_array({1, 1, 1}), zeros = int_array({0, 0, 0});
  ASSERT_NE(aclnnBatchMatMulGetWorkspaceSize(a, b, y, 0, &planned.size, &planned.executor), 0);
  ASSERT_OK(aclnnConvolutionGetWorkspaceSize(x, weight, nullptr, ones.get(), zeros.get(), ones.get(), false, nullptr, 1,
                                             y, 0, &planned.size, &planned.executor));
  ASSERT_OK(finish(aclnnConvolution, planned));
}

TEST(AclMemory, StaysFlatOver100000CallsWithChangingShapes) {
  constexpr std::int64_t warm_up = 1000, turns = 25000;
  std::int64_t before = 0;
  for (std::int64_t turn = 0; turn < warm_up + turns; ++turn) {
    if (turn == warm_up) before = bytes_in_use();
    ASSERT_NO_FATAL_FAILURE(use(turn));
  }
  // A leak of the smallest block that malloc gives, in every turn, would be 800 kB.
  EXPECT_LT(bytes_in_use() - before, 200'000);
}

}  // namespace
}  // namespace tilewright::test
