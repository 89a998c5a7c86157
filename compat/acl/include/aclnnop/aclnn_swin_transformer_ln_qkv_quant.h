// LayerNorm, window partition and the int8 QKV projection of a Swin block. seqLength is the width of one head, and
// oriWeight that of the image. Each output is [B*windows,headNum,hWinSize*wWinSize,seqLength].
#pragma once

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnSwinTransformerLnQkvQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* gamma, const aclTensor* beta, const aclTensor* weight, const aclTensor* bias,
    const aclTensor* quantScale, const aclTensor* quantOffset, const aclTensor* dequantScale, int64_t headNum,
    int64_t seqLength, double epsilon, int64_t oriHeight, int64_t oriWeight, int64_t hWinSize, int64_t wWinSize,
    bool weightTranspose, const aclTensor* queryOutputOut, const aclTensor* keyOutputOut,
    const aclTensor* valueOutputOut, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnSwinTransformerLnQkvQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                           aclrtStream stream);

#ifdef __cplusplus
}
#endif
