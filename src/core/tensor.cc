#include "tilewright/tensor.h"

#include "core/check.h"
#include "core/tensor_checks.h"

namespace tilewright {

using detail::require;

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  require(values.size() <= max_rank, "the rank must be at most ", max_rank, ", got ", values.size());
  std::copy(values.begin(), values.end(), values_.begin());
}

void Dims::push_back(std::int64_t value) {
  require(size_ < max_rank, "the rank must be at most ", max_rank, ", got more");
  (*this)[size_++] = value;
}

TensorDesc::TensorDesc(DType element_type, const Dims& extents)
    : dtype(element_type), shape(extents), strides(extents) {
  static_cast<void>(element_count());
  std::int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
}

std::int64_t TensorDesc::element_count() const {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    require(extent >= 0, "extents must not be negative, got ", shape);
    empty |= extent == 0;
    require(extent == 0 || !__builtin_mul_overflow(count, extent, &count), "the size of shape ", shape,
            " overflows 64 bits");
  }
  return empty ? 0 : count;
}

TensorDesc TensorDesc::permuted(const Dims& order) const {
  require(strides.size() == rank(), "a tensor needs one stride per axis, got ", *this);
  detail::check_permutation("the order", order, rank());
  TensorDesc view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[static_cast<int>(order[axis])];
    view.strides[axis] = strides[static_cast<int>(order[axis])];
  }
  return view;
}

TensorDesc TensorDesc::channels_last() const {
  TensorDesc desc = TensorDesc(dtype, shape).on(device);
  if (rank() < 3 || element_count() == 0) return desc;
  for (int axis = 2; axis < rank(); ++axis) desc.strides[axis] *= shape[1];
  desc.strides[1] = 1;
  return desc;
}

bool TensorDesc::is_dense() const {
  std::int64_t stride = 1;
  for (const std::int64_t axis : detail::innermost_first(*this)) {
    if (strides[static_cast<int>(axis)] != stride) return element_count() == 0;
    stride *= shape[static_cast<int>(axis)];
  }
  return true;
}

TensorDesc TensorDesc::on(Device place) const {
  TensorDesc view = *this;
  view.device = place;
  return view;
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims[axis]);
  }
  return text + ")";
}

std::string to_string(const TensorDesc& desc) {
  return detail::join(desc.dtype, " ", desc.shape, " with strides ", desc.strides,
                      desc.device == Device::cuda ? " on the GPU" : "");
}

}  // namespace tilewright
