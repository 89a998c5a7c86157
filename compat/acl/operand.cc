#include "compat/acl/operand.h"

#include <algorithm>
#include <cstddef>
#include <string>

#include "compat/acl/data_type.h"
#include "compat/acl/vendor_limits.h"

namespace tilewright::acl {
namespace {

template <typename T>
bool is_among(T value, std::initializer_list<T> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

/// The bytes from the start of the storage to the end of the last element, for a tensor that has one.
std::int64_t end_in_bytes(const TensorDesc& desc, std::int64_t offset, const char* name) {
  std::int64_t end = 0;
  bool overflow = __builtin_add_overflow(offset, 1, &end);
  for (int axis = 0; axis < desc.rank(); ++axis) {
    std::int64_t reach = 0;
    overflow |= __builtin_mul_overflow(desc.shape[axis] - 1, desc.strides[axis], &reach);
    overflow |= __builtin_add_overflow(end, reach, &end);
  }
  overflow |= __builtin_mul_overflow(end, size_of(desc.dtype), &end);
  require(!overflow, "the size of ", name, " overflows: shape ", desc.shape, ", strides ", desc.strides, ", offset ",
          offset);
  return end;
}

}  // namespace

Operand::Operand(const char* name, const aclTensor* tensor, Device device) : name_(name), given_(true) {
  const auto record = handles<TensorRecord>().get(tensor, name);
  const std::optional<DType> dtype = native_type(record->type);
  require(dtype.has_value(), name, " has aclDataType ", record->type, ", which no operator supports");
  format_ = record->format;
  desc_ = TensorDesc(*dtype, record->shape, record->strides).on(device);
  storage_ = record->storage;
  if (desc_.element_count() > 0) {
    end_ = end_in_bytes(desc_, record->offset, name);
    begin_ = record->offset * size_of(*dtype);
  }
  static_cast<void>(pin_storage(storage_));
}

void Operand::require_nd() const {
  if (is_among(format_, {ACL_FORMAT_ND, ACL_FORMAT_NCL, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW})) return;
  constexpr const char* rule = " must have format ND, got aclFormat ";
  require(is_among(format_, {ACL_FORMAT_NC, ACL_FORMAT_NHWC, ACL_FORMAT_HWCN, ACL_FORMAT_NDHWC}), name_, rule, format_);
  limit(false, name_, rule, format_);
}

void Operand::limit_type(std::initializer_list<DType> allowed) const {
  if (!given_ || is_among(desc_.dtype, allowed)) return;
  std::string names;
  for (const DType dtype : allowed) names.append(names.empty() ? "" : " or ").append(name_of(dtype));
  limit(false, name_, " must be ", names, ", got ", desc_.dtype);
}

void Operand::limit_to_plain(DType dtype) const {
  require_nd();
  limit_type({dtype});
  if (end_ == 0) return;
  const TensorDesc dense(desc_.dtype, desc_.shape);
  for (int axis = 0; axis < desc_.rank(); ++axis) {
    limit(desc_.shape[axis] == 1 || desc_.strides[axis] == dense.strides[axis], name_,
          " must be contiguous, got shape ", desc_.shape, " with strides ", desc_.strides);
  }
}

void Operand::rebind(void* address) {
  const Storage storage(address);
  static_cast<void>(pin_storage(storage));
  storage_ = storage;
}

Tensor Operand::resolve(Pin& pinned) const {
  if (!given_) return {};
  if (storage_.address == nullptr && end_ > 0) fail(null_argument, "the data of ", name_, " is null");
  pinned = pin_storage(storage_);
  return {static_cast<std::byte*>(storage_.address) + begin_, desc_};
}

Pin Operand::pin_storage(const Storage& storage) const {
  require(storage.block == 0 || storage.block == block_serial(storage.address), "the memory of ", name_,
          " has been freed");
  require(reinterpret_cast<std::uintptr_t>(storage.address) % static_cast<unsigned>(size_of(desc_.dtype)) == 0,
          "the data of ", name_, " is not aligned for ", desc_.dtype);
  require(desc_.device == Device::cpu || storage.block != 0 || storage.address == nullptr || end_ == 0,
          "on a GPU, the memory of ", name_, " must come from aclrtMalloc");
  return pin(storage.address, static_cast<std::uint64_t>(end_), name_);
}

}  // namespace tilewright::acl
