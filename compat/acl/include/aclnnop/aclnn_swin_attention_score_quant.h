// softmax(Q K^T + mask) V with both products in int8. query, key, value and out are [N,C,S,H]. The scores are not
// divided by sqrt(H).
#pragma once

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

aclnnStatus aclnnSwinAttentionScoreQuantGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* value, const aclTensor* scaleQuant,
    const aclTensor* scaleDequant1, const aclTensor* scaleDequant2, const aclTensor* biasQuantOptional,
    const aclTensor* biasDequant1Optional, const aclTensor* biasDequant2Optional, const aclTensor* paddingMask1Optional,
    const aclTensor* paddingMask2Optional, bool queryTranspose, bool keyTranspose, bool valueTranspose,
    int64_t softmaxAxes, const aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnSwinAttentionScoreQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                         aclrtStream stream);

#ifdef __cplusplus
}
#endif
