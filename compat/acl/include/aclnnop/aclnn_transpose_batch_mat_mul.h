// A batched product of permuted operands. out is [M,B,N]; with a scale, int8 [M,1,B*N]; with a batchSplitFactor f > 1,
// [f,M,B*N/f]. bias ([N] or [B*N]) and scale ([B*N] scale words) may be null.
#pragma once

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnTransposeBatchMatMulGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, const aclTensor* bias,
                                                      const aclTensor* scale, const aclIntArray* permX1,
                                                      const aclIntArray* permX2, const aclIntArray* permY,
                                                      int8_t cubeMathType, int32_t batchSplitFactor, aclTensor* out,
                                                      uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnTransposeBatchMatMul(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                      aclrtStream stream);

#ifdef __cplusplus
}
#endif
