#include "aclnnop/aclnn_swin_attention_score_quant.h"
#include "compat/acl/executor.h"
#include "compat/acl/vendor_limits.h"
#include "tilewright/swin_attention_quant.h"

namespace tilewright::acl {
namespace {

Operand checked(const Operand& operand, DType dtype, int rank) {
  operand.limit_to_plain(dtype);
  limit(!operand.given() || operand.desc().rank() == rank, operand.name(), " must have rank ", rank, ", got shape ",
        operand.desc().shape);
  return operand;
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclnnStatus aclnnSwinAttentionScoreQuantGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* value, const aclTensor* scaleQuant,
    const aclTensor* scaleDequant1, const aclTensor* scaleDequant2, const aclTensor* biasQuantOptional,
    const aclTensor* biasDequant1Optional, const aclTensor* biasDequant2Optional, const aclTensor* paddingMask1Optional,
    const aclTensor* paddingMask2Optional, bool queryTranspose, bool keyTranspose, bool valueTranspose,
    int64_t softmaxAxes, const aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    signature.keep_on_cpu();
    const auto input = [&](const char* name, const aclTensor* tensor, DType dtype, int rank) {
      return checked(signature.input(name, tensor), dtype, rank).desc();
    };
    const auto optional = [&](const char* name, const aclTensor* tensor, DType dtype, int rank) {
      return checked(signature.optional_input(name, tensor), dtype, rank).optional_desc();
    };
    SwinAttentionQuantConfig config;
    config.check_scale_words = false;  // as in aclnnSwinTransformerLnQkvQuant
    config.q = input("query", query, DType::i8, 4);
    config.k = input("key", key, DType::i8, 4);
    config.v = input("value", value, DType::i8, 4);
    config.quant_scale = input("scaleQuant", scaleQuant, DType::f16, 2);
    config.score_scale = input("scaleDequant1", scaleDequant1, DType::u64, 2);
    config.output_scale = input("scaleDequant2", scaleDequant2, DType::u64, 2);
    config.quant_offset = optional("biasQuantOptional", biasQuantOptional, DType::f16, 2);
    config.score_bias = optional("biasDequant1Optional", biasDequant1Optional, DType::i32, 2);
    config.output_bias = optional("biasDequant2Optional", biasDequant2Optional, DType::i32, 2);
    config.mask = optional("paddingMask1Optional", paddingMask1Optional, DType::f16, 4);
    require(!signature.optional_input("paddingMask2Optional", paddingMask2Optional).given(),
            "paddingMask2Optional must be null");
    config.output = checked(signature.output("out", out), DType::f16, 4).desc();
    require(!queryTranspose && !keyTranspose && !valueTranspose,
            "queryTranspose, keyTranspose and valueTranspose must be false");
    require(softmaxAxes == -1, "softmaxAxes must be -1, got ", softmaxAxes);

    const SwinAttentionQuant plan(config);
    const Dims& shape = config.q.shape;
    limit(shape[2] <= 1024, "S must be at most 1024, got ", shape[2]);
    limit(shape[3] == 32 || shape[3] == 64, "H must be 32 or 64, got ", shape[3]);
    return job_of(plan, [](Tensors t) {
      return SwinAttentionQuantArgs{t[0], t[1], t[2], t[7], t[4], t[9], t[3], t[6], t[8], t[5], t[11]};
    });
  });
}

aclnnStatus aclnnSwinAttentionScoreQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                         aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
