#include "graph/held.h"

#include "core/scratch.h"
#include "core/tensor_checks.h"
#include "graph/nodes.h"
#include "tilewright/pointwise.h"
#include "tilewright/trans_data.h"

namespace tilewright::detail {

Held copy_of(const ConstTensor& tensor) {
  if (!is_given(tensor)) return {};
  const TensorDesc& from = tensor.desc();
  const TensorDesc to = from.is_dense() ? from : TensorDesc(from.dtype, from.shape);
  const std::shared_ptr<std::byte[]> bytes = allocate(static_cast<std::size_t>(byte_span(to).size()));
  TransData({from, to}).run({tensor, {bytes.get(), to}});
  return {{bytes.get(), to}, bytes};
}

Held hold(std::vector<float> values, const TensorDesc& desc) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  return {{owner->data(), desc}, owner};
}

std::vector<float> floats_of(const ConstTensor& vector, Index count, float absent) {
  std::vector<float> values(static_cast<std::size_t>(count), absent);
  const TensorDesc desc(DType::f32, {count});
  if (is_given(vector))
    Pointwise({.a = vector.desc(), .output = desc}).run({.a = vector, .output = {values.data(), desc}});
  return values;
}

}  // namespace tilewright::detail
