#include "tilewright/swin_ln_qkv_quant.h"

#include "aclnnop/aclnn_swin_transformer_ln_qkv_quant.h"
#include "compat/acl/executor.h"
#include "compat/acl/vendor_limits.h"

namespace tilewright::acl {
namespace {

TensorDesc checked(const Operand& operand, DType dtype) {
  operand.limit_to_plain(dtype);
  return operand.desc();
}

void check_sizes(const SwinLnQkvQuantConfig& config, std::int64_t head_size) {
  require(config.x.rank() == 3, "x must be [B,S,H], got shape ", config.x.shape);
  limit_range("B", config.x.shape[0], 1, 32);
  limit_range("headNum", config.heads, 1, 32);
  limit(head_size == 32 || head_size == 64, "seqLength must be 32 or 64, got ", head_size);
  limit_range("hWinSize", config.window[0], 7, 32);
  limit_range("wWinSize", config.window[1], 7, 32);
  limit(config.window[0] < 1 || config.size[0] % config.window[0] == 0, "oriHeight must be a multiple of hWinSize ",
        config.window[0], ", got ", config.size[0]);
  limit(config.window[1] < 1 || config.size[1] % config.window[1] == 0, "oriWeight must be a multiple of wWinSize ",
        config.window[1], ", got ", config.size[1]);
  const std::int64_t width = config.x.shape[2];
  require(head_size > 0 && width % head_size == 0 && width / head_size == config.heads,
          "H must be headNum*seqLength = ", config.heads, "*", head_size, ", got ", width);
  limit(width <= 1024, "H must be at most 1024, got ", width);
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclnnStatus aclnnSwinTransformerLnQkvQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* gamma, const aclTensor* beta, const aclTensor* weight, const aclTensor* bias,
    const aclTensor* quantScale, const aclTensor* quantOffset, const aclTensor* dequantScale, int64_t headNum,
    int64_t seqLength, double epsilon, int64_t oriHeight, int64_t oriWeight, int64_t hWinSize, int64_t wWinSize,
    bool weightTranspose, const aclTensor* queryOutputOut, const aclTensor* keyOutputOut,
    const aclTensor* valueOutputOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor, [&](Signature& signature) {
    const SwinLnQkvQuantConfig config{
        .x = checked(signature.input("x", x), DType::f16),
        .gamma = checked(signature.input("gamma", gamma), DType::f16),
        .beta = checked(signature.input("beta", beta), DType::f16),
        .weight = checked(signature.input("weight", weight), DType::i8),
        .bias = checked(signature.input("bias", bias), DType::i32),
        .quant_scale = checked(signature.input("quantScale", quantScale), DType::f16),
        .quant_offset = checked(signature.input("quantOffset", quantOffset), DType::f16),
        .dequant_scale = checked(signature.input("dequantScale", dequantScale), DType::u64),
        .q = checked(signature.output("queryOutputOut", queryOutputOut), DType::f16),
        .k = checked(signature.output("keyOutputOut", keyOutputOut), DType::f16),
        .v = checked(signature.output("valueOutputOut", valueOutputOut), DType::f16),
        .heads = headNum,
        .size = {oriHeight, oriWeight},
        .window = {hWinSize, wWinSize},
        .eps = epsilon,
        .check_scale_words = false};  // the vendor's example fills dequantScale with the integer 1
    check_sizes(config, seqLength);
    // The weight's shape tells which way round it is, so the flag has no other effect.
    limit(weightTranspose, "weightTranspose must be true");
    return job_of(SwinLnQkvQuant(config), [](Tensors t) {
      return SwinLnQkvQuantArgs{t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10]};
    });
  });
}

aclnnStatus aclnnSwinTransformerLnQkvQuant(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                           aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
