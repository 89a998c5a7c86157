#include "tilewright/matmul.h"

#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_matmul.h"
#include "compat/acl/executor.h"
#include "compat/acl/vendor_limits.h"

namespace tilewright::acl {
namespace {

/// aclnnMatmul and aclnnBatchMatMul differ only in the ranks that they take.
Job plan_product(Signature& signature, const aclTensor* self, const aclTensor* mat2, const aclTensor* out,
                 int cube_math_type, void (*check_rank)(const Operand&)) {
  const MatmulConfig config{.a = signature.input("self", self).desc(),
                            .b = signature.input("mat2", mat2).desc(),
                            .output = signature.output("out", out).desc()};
  for (const Operand& operand : signature.operands()) {
    operand.require_nd();
    operand.limit_to_floats();
    check_rank(operand);
  }
  check_cube_math_type(cube_math_type);
  return job_of(Matmul(config), [](Tensors t) { return MatmulArgs{.a = t[0], .b = t[1], .output = t[2]}; });
}

void limit_matmul_rank(const Operand& operand) {
  limit(operand.desc().rank() <= 6, operand.name(), " must have rank 6 or less, got shape ", operand.desc().shape);
}

void limit_batch_matmul_rank(const Operand& operand) {
  limit(operand.desc().rank() == 3, operand.name(), " must have rank 3, got shape ", operand.desc().shape);
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright::acl;

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor* self, const aclTensor* mat2, const aclTensor* out,
                                        int8_t cubeMathType, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    return plan_product(signature, self, mat2, out, cubeMathType, limit_matmul_rank);
  });
}

aclnnStatus aclnnMatmul(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnBatchMatMulGetWorkspaceSize(const aclTensor* self, const aclTensor* mat2, aclTensor* out,
                                             int8_t cubeMathType, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    return plan_product(signature, self, mat2, out, cubeMathType, limit_batch_matmul_rank);
  });
}

aclnnStatus aclnnBatchMatMul(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
