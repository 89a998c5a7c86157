// Any arguments to a first phase give an executor, or a parameter error with a message and no executor.
#include <memory>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/aclnn_batch_matmul.h"
#include "aclnnop/aclnn_convolution.h"
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_swin_attention_score_quant.h"
#include "aclnnop/aclnn_swin_transformer_ln_qkv_quant.h"
#include "aclnnop/aclnn_trans_quant_param.h"
#include "aclnnop/aclnn_transpose_batch_mat_mul.h"
#include "fuzz/configs.h"

namespace tilewright::test {
namespace {

using std::int64_t;

class Case {
 public:
  explicit Case(std::span<const std::uint8_t> bytes) : in_(bytes) {}

  void run_any() {
    setenv("TILEWRIGHT_ACL_LIMITS", in_.flag() ? "on" : "off", 1);
    const aclnnStatus status =
        (this->*in_.pick({&Case::matmul, &Case::transpose_batch_matmul, &Case::convolution,
                          &Case::transposed_convolution, &Case::swin, &Case::trans_quant_param, &Case::attention}))();
    if (status == ACLNN_SUCCESS) {
      expect(aclDestroyAclOpExecutor(executor_) == ACLNN_SUCCESS, "a first phase that succeeds gives an executor");
      return;
    }
    expect(aclGetRecentErrMsg() != nullptr && executor_ == nullptr, "a failure gives a message and no executor");
    expect(status == ACLNN_ERR_PARAM_INVALID || status == ACLNN_ERR_PARAM_NULLPTR, aclGetRecentErrMsg());
  }

 private:
  /// A first phase reads no data, so the address is mostly of a single word. Sometimes it is device memory, whose size
  /// is checked.
  void* address() {
    alignas(8) static std::byte word[8];
    if (!in_.rarely()) return word;
    void* device = nullptr;
    if (in_.flag()) return in_.pick<void*>({nullptr, word + 1});
    aclrtMalloc(&device, in_.byte() + 1, ACL_MEM_MALLOC_NORMAL_ONLY);
    owned_.emplace_back(device, aclrtFree);
    return device;
  }

  aclTensor* tensor(const std::optional<TensorDesc>& desc, Format format = Format::ND) {
    if (!desc || in_.rarely()) return nullptr;
    constexpr std::array types{ACL_FLOAT,  ACL_FLOAT16, ACL_BF16,   ACL_INT8,  ACL_UINT8,  ACL_INT16,
                               ACL_UINT16, ACL_INT32,   ACL_UINT32, ACL_INT64, ACL_UINT64, ACL_DOUBLE};
    const aclDataType type =
        in_.rarely() ? static_cast<aclDataType>(in_.byte() % 64) : types.at(static_cast<std::size_t>(desc->dtype));
    aclFormat stored = format == Format::NDHWC ? ACL_FORMAT_NDHWC : ACL_FORMAT_ND;
    if (in_.rarely()) stored = static_cast<aclFormat>(in_.byte() % 64);
    const int64_t* strides = in_.flag() ? nullptr : desc->strides.begin();
    const int64_t offset = in_.or_any(0);
    aclTensor* made = aclCreateTensor(desc->shape.begin(), desc->rank(), type, strides, offset, stored,
                                      desc->shape.begin(), desc->rank(), address());
    return keep(made, aclDestroyTensor);
  }

  aclIntArray* array(std::span<const int64_t> values) {
    return in_.rarely() ? nullptr : keep(aclCreateIntArray(values.data(), values.size()), aclDestroyIntArray);
  }

  /// Rarely the handle is destroyed before its use.
  template <class Handle>
  Handle* keep(Handle* handle, aclnnStatus (*destroy)(const Handle*)) {
    const std::shared_ptr<Handle> owner(handle, destroy);
    if (!in_.rarely()) owned_.push_back(owner);
    return handle;
  }

  std::int8_t math_type() { return static_cast<std::int8_t>(in_.or_any(0)); }

  aclnnStatus matmul() {
    const MatmulConfig c = matmul_config(in_);
    aclTensor *a = tensor(c.a), *b = tensor(c.b), *output = tensor(c.output);
    if (in_.flag()) return aclnnBatchMatMulGetWorkspaceSize(a, b, output, math_type(), &size_, &executor_);
    return aclnnMatmulGetWorkspaceSize(a, b, output, math_type(), &size_, &executor_);
  }

  aclnnStatus transpose_batch_matmul() {
    const TransposeBatchMatmulConfig c = transpose_batch_matmul_config(in_);
    return aclnnTransposeBatchMatMulGetWorkspaceSize(
        tensor(c.x1), tensor(c.x2), tensor(c.bias), tensor(c.scale),
        array(in_.rarely() ? in_.permutation() : c.perm_x1), array(c.perm_x2), array(c.perm_y), math_type(),
        static_cast<std::int32_t>(in_.or_any(c.batch_split_factor)), tensor(c.output), &size_, &executor_);
  }

  aclnnStatus convolve(const auto& c, Format weight_format, const Size3& padding,
                       const std::optional<Size3>& output_padding) {
    const auto triple = [&](const Size3& right) {
      return in_.rarely() ? array(in_.numbers(in_.byte() % 7, 0)) : array(right);
    };
    return aclnnConvolutionGetWorkspaceSize(
        tensor(c.input, c.input_format), tensor(c.weight, weight_format), tensor(c.bias), triple(c.stride),
        triple(padding), triple(c.dilation), output_padding.has_value(), triple(output_padding.value_or(0)),
        in_.or_any(c.groups), tensor(c.output, c.output_format), math_type(), &size_, &executor_);
  }

  aclnnStatus convolution() {
    const Conv3dConfig c = conv3d_config(in_);
    return convolve(c, c.weight_format, c.padding.before, {});
  }

  aclnnStatus transposed_convolution() {
    const ConvTranspose3dConfig c = conv_transpose3d_config(in_);
    return convolve(c, in_.pick({Format::NCDHW, Format::NDHWC}), c.padding, c.output_padding);
  }

  aclnnStatus swin() {
    const SwinLnQkvQuantConfig c = swin_config(in_);
    const int64_t head_size = SwinLnQkvQuant::output_shape(c)[3];
    return aclnnSwinTransformerLnQkvQuantGetWorkspaceSize(
        tensor(c.x), tensor(c.gamma), tensor(c.beta), tensor(c.weight), tensor(c.bias), tensor(c.quant_scale),
        tensor(c.quant_offset), tensor(c.dequant_scale), in_.or_any(c.heads), in_.or_any(head_size), c.eps,
        in_.or_any(c.size[0]), in_.or_any(c.size[1]), in_.or_any(c.window[0]), in_.or_any(c.window.back()), !in_.flag(),
        tensor(c.q), tensor(c.k), tensor(c.v), &size_, &executor_);
  }

  aclnnStatus attention() {
    const SwinAttentionQuantConfig c = attention_quant_config(in_);
    return aclnnSwinAttentionScoreQuantGetWorkspaceSize(
        tensor(c.q), tensor(c.k), tensor(c.v), tensor(c.quant_scale), tensor(c.score_scale), tensor(c.output_scale),
        tensor(c.quant_offset), tensor(c.score_bias), tensor(c.output_bias), tensor(c.mask),
        in_.rarely() ? tensor(c.mask) : nullptr, in_.rarely(), in_.rarely(), in_.rarely(), in_.or_any(-1),
        tensor(c.output), &size_, &executor_);
  }

  aclnnStatus trans_quant_param() {
    const Dims shape = in_.numbers(in_.pick({1, 2}));
    aclTensor *scale = tensor(in_.tensor(DType::f32, shape)), *offset = tensor(in_.optional_tensor(DType::f32, shape));
    aclTensor* words = tensor(in_.tensor(DType::u64, shape));
    if (in_.flag()) return aclnnTransQuantParamV2GetWorkspaceSize(scale, offset, words, &size_, &executor_);
    return aclnnTransQuantParamV3GetWorkspaceSize(scale, offset, in_.number(0), words, &size_, &executor_);
  }

  Choices in_;
  std::vector<std::shared_ptr<void>> owned_;
  std::uint64_t size_ = 0;
  aclOpExecutor* executor_ = nullptr;
};

}  // namespace
}  // namespace tilewright::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    tilewright::test::Case({data, size}).run_any();
  } catch (const tilewright::Error&) {  // from a config's output shape; the C interface throws nothing
  }
  return 0;
}
