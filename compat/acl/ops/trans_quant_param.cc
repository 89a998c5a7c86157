#include <algorithm>
#include <vector>

#include "aclnnop/aclnn_trans_quant_param.h"
#include "compat/acl/executor.h"
#include "tilewright/scale_word.h"

namespace tilewright::acl {
namespace {

/// The element at a row-major index. A tensor of one element gives that for every index.
template <typename T>
T& element(T* data, const TensorDesc& desc, std::int64_t index) {
  for (int axis = desc.rank() - 1; axis >= 0; --axis) {
    data += index % desc.shape[axis] * desc.strides[axis];
    index /= desc.shape[axis];
  }
  return *data;
}

float float_at(const ConstTensor& tensor, std::int64_t index) {
  return element(static_cast<const float*>(tensor.data()), tensor.desc(), index);
}

/// All the words are made before any is stored, so that a NaN leaves the output untouched. offset may be left out.
std::vector<std::uint64_t> make_words(const ConstTensor& scale, const ConstTensor& offset, std::int64_t count,
                                      ScaleRounding rounding) {
  std::vector<std::uint64_t> words;
  words.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) {
    words.push_back(make_scale_word(float_at(scale, i), offset.data() == nullptr ? 0 : float_at(offset, i), rounding));
  }
  return words;
}

std::int64_t word_count(std::int64_t scales, std::int64_t offsets) {
  require(scales == offsets || scales == 1 || offsets == 1,
          "the numbers of scales and offsets must be equal, or one of them 1, got ", scales, " and ", offsets);
  return std::max(scales, offsets);
}

void check_floats(const Operand& operand) {
  const TensorDesc& desc = operand.desc();
  require(desc.dtype == DType::f32, operand.name(), " must be float32, got ", desc.dtype);
  require((desc.rank() == 1 || desc.rank() == 2) && desc.element_count() > 0, operand.name(),
          " must have rank 1 or 2 and not be empty, got shape ", desc.shape);
}

Dims words_shape(const Operand& scale, const Operand& offset) {
  check_floats(scale);
  if (!offset.given()) return scale.desc().shape;
  check_floats(offset);
  for (const Operand* operand : {&scale, &offset}) {
    const Dims& shape = operand->desc().shape;
    require(shape.size() == 1 || shape[0] == 1, "with an offset, ", operand->name(), " must be [n] or [1,n], got ",
            shape);
  }
  const Dims& shape = scale.desc().shape;
  const std::int64_t count = word_count(shape.back(), offset.desc().shape.back());
  if (shape.size() == 1) return {count};
  require(count == shape.back(), "a scale of shape ", shape, " takes one offset, got ", count);
  return shape;
}

Job plan_words(Signature& signature, const aclTensor* scale, const aclTensor* offset, std::int64_t round_mode,
               const aclTensor* out) {
  signature.keep_on_cpu();
  const Operand scales = signature.input("scale", scale);
  const Operand offsets = signature.optional_input("offset", offset);
  const TensorDesc result = signature.output("out", out).desc();
  for (const Operand& operand : signature.operands()) operand.require_nd();
  const Dims shape = words_shape(scales, offsets);
  require(result.dtype == DType::u64 || result.dtype == DType::i64, "out must be uint64 or int64, got ", result.dtype);
  require(result.shape == shape, "out must have shape ", shape, ", got ", result.shape);
  require(round_mode == 0 || round_mode == 1, "roundMode must be 0 or 1, got ", round_mode);
  const ScaleRounding rounding = round_mode == 0 ? ScaleRounding::truncate : ScaleRounding::nearest_even;
  return {.run = [rounding](Tensors t, Workspace) {
    std::int64_t index = 0;
    for (const std::uint64_t word : make_words(t[0], t[1], t[2].desc().element_count(), rounding)) {
      element(static_cast<std::uint64_t*>(t[2].data()), t[2].desc(), index++) = word;
    }
  }};
}

ConstTensor host_floats(const float* values, std::uint64_t count, const char* name) {
  require(count > 0 && count <= UINT32_MAX, name, " must be from 1 to 2^32 - 1, got ", count);
  return {values, TensorDesc(DType::f32, {static_cast<std::int64_t>(count)})};
}

}  // namespace
}  // namespace tilewright::acl

using namespace tilewright;
using namespace tilewright::acl;

aclnnStatus aclnnTransQuantParam(const float* scaleArray, uint64_t scaleSize, const float* offsetArray,
                                 uint64_t offsetSize, uint64_t** quantParam, uint64_t* quantParamSize) {
  return aclnn_call(__func__, [&] {
    uint64_t*& result = pointee(quantParam, "quantParam");
    uint64_t& result_size = pointee(quantParamSize, "quantParamSize");
    const ConstTensor scale = host_floats(&pointee(scaleArray, "scaleArray"), scaleSize, "scaleSize");
    require(offsetArray != nullptr || offsetSize == 0, "offsetSize must be 0 when offsetArray is null, got ",
            offsetSize);
    const ConstTensor offset =
        offsetArray == nullptr ? ConstTensor() : host_floats(offsetArray, offsetSize, "offsetSize");
    const int64_t count = word_count(scale.desc().element_count(), offset.desc().element_count());
    const std::vector<uint64_t> words = make_words(scale, offset, count, ScaleRounding::truncate);
    result = malloc_copy(std::span(words));
    result_size = words.size();
  });
}

aclnnStatus aclnnTransQuantParamV2GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor,
                     [&](Signature& signature) { return plan_words(signature, scale, offset, 0, out); });
}

aclnnStatus aclnnTransQuantParamV2(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}

aclnnStatus aclnnTransQuantParamV3GetWorkspaceSize(const aclTensor* scale, const aclTensor* offset, int64_t roundMode,
                                                   const aclTensor* out, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(__func__, workspaceSize, executor,
                     [&](Signature& signature) { return plan_words(signature, scale, offset, roundMode, out); });
}

aclnnStatus aclnnTransQuantParamV3(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor,
                                   aclrtStream stream) {
  return second_phase(__func__, workspace, workspaceSize, executor, stream);
}
