// The aclnn front end's own tests run in this program too, with TILEWRIGHT_ACL_DEVICE=cuda.
#include <array>
#include <cstdlib>

#include "aclnnop/aclnn_matmul.h"
#include "compat/acl_support.h"

namespace tilewright::test {
namespace {

TEST(AclOnGpu, RefusesTheProgramsOwnMemory) {
  std::array<float, 4> values{};
  const std::array<std::int64_t, 2> shape{2, 2};
  aclTensor* own =
      aclCreateTensor(shape.data(), 2, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, shape.data(), 2, values.data());
  const DeviceTensor out({DType::f32, {2, 2}});
  Planned planned;
  EXPECT_TRUE(fails(aclnnMatmulGetWorkspaceSize(own, own, out, 0, &planned.size, &planned.executor),
                    ACLNN_ERR_PARAM_INVALID, "the memory of self must come from aclrtMalloc"));
  EXPECT_OK(aclDestroyTensor(own));
}

TEST(AclOnGpu, RefusesAnUnknownDevice) {
  setenv("TILEWRIGHT_ACL_DEVICE", "npu", 1);
  EXPECT_TRUE(fails(aclrtSetDevice(0), ACL_ERROR_INVALID_PARAM, "must be cpu or cuda, got 'npu'"));
  setenv("TILEWRIGHT_ACL_DEVICE", "cuda", 1);
}

}  // namespace
}  // namespace tilewright::test
