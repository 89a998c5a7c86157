#include "tilewright/transpose_batch_matmul.h"

#include "aclnnop/aclnn_transpose_batch_mat_mul.h"
#include "compat/acl/arrays.h"
#include "compat/acl/executor.h"
#include "compat/acl/vendor_limits.h"

namespace tilewright::acl {
namespace {

constexpr std::int64_t max_extent = 65535;

void limit_permutations(const TransposeBatchMatmulConfig& config) {
  const Dims plain{0, 1, 2};
  const Dims batch_second{1, 0, 2};
  limit(config.perm_x1 == plain || config.perm_x1 == batch_second, "permX1 should be [0,1,2] or [1,0,2], got ",
        config.perm_x1);
  limit(config.perm_x2 == plain || config.perm_x2 == Dims{0, 2, 1}, "permX2 should be [0,1,2] or [0,2,1], got ",
        config.perm_x2);
  limit(config.perm_y == batch_second, "permY should be [1,0,2], got ", config.perm_y);
}

/// For a config that has been planned, so that its shapes and permutations are sound.
void limit_sizes(const TransposeBatchMatmulConfig& config) {
  const Dims x2 = config.x2.permuted(config.perm_x2).shape;
  const std::int64_t batch = config.x1.shape[static_cast<int>(config.perm_x1[0])];
  const std::int64_t k = x2[1];
  const std::int64_t n = x2[2];
  limit_range("B", batch, 1, max_extent);
  limit_range("N", n, 1, max_extent);
  limit(k <= max_extent, "K must be at most ", max_extent, ", got ", k);
  limit(config.perm_x1[0] == 0 || batch * k <= max_extent, "B*K must be at most ", max_extent,
        " when permX1 is [1,0,2], got ", batch * k);
  if (!config.scale) return;
  limit(batch * n <= max_extent, "B*N must be at most ", max_extent, " with a scale, got ", batch * n);
  limit(config.scale->shape == Dims{batch * n}, "scale must have B*N = ", batch * n, " values, got shape ",
        config.scale->shape);
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclnnStatus aclnnTransposeBatchMatMulGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                      const aclTensor* scale, const aclIntArray* permX1,
                                                      const aclIntArray* permX2, const aclIntArray* permY,
                                                      int8_t cubeMathType, int32_t batchSplitFactor, aclTensor* out,
                                                      uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    const Operand left = signature.input("x1", x1);
    const Operand right = signature.input("x2", x2);
    const Operand addend = signature.optional_input("bias", bias);
    const Operand words = signature.optional_input("scale", scale);
    const Operand result = signature.output("out", out);
    const TransposeBatchMatmulConfig config{.x1 = left.desc(),
                                            .x2 = right.desc(),
                                            .bias = addend.optional_desc(),
                                            .scale = words.optional_desc(),
                                            .output = result.desc(),
                                            .perm_x1 = three_values(permX1, "permX1"),
                                            .perm_x2 = three_values(permX2, "permX2"),
                                            .perm_y = three_values(permY, "permY"),
                                            .batch_split_factor = batchSplitFactor};
    for (const Operand& operand : signature.operands()) operand.require_nd();
    if (words.given()) {
      left.limit_type({DType::f16});
      right.limit_type({DType::f16});
      words.limit_type({DType::i64, DType::u64});
      result.limit_type({DType::i8});
    } else {
      for (const Operand& operand : signature.operands()) operand.limit_to_floats();
    }
    check_cube_math_type(cubeMathType);
    limit_permutations(config);
    const TransposeBatchMatmul plan(config);
    limit_sizes(config);
    return job_of(plan, [](Tensors t) {
      return TransposeBatchMatmulArgs{.x1 = t[0], .x2 = t[1], .bias = t[2], .scale = t[3], .output = t[4]};
    });
  });
}

aclnnStatus aclnnTransposeBatchMatMul(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                      aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
