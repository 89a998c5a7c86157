#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "compat/acl/tensor.h"

namespace tilewright::acl {

/// An operator's copy of one tensor argument, so that the aclTensor may be destroyed once it has been read.
class Operand {
 public:
  /// An optional argument that was null. It passes every check.
  explicit Operand(const char* name) : name_(name) {}
  Operand(const char* name, const aclTensor* tensor, Device device);

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] bool given() const { return given_; }
  [[nodiscard]] aclFormat format() const { return format_; }
  [[nodiscard]] const TensorDesc& desc() const { return desc_; }
  [[nodiscard]] std::optional<TensorDesc> optional_desc() const { return given_ ? std::optional(desc_) : std::nullopt; }

  /// Blocked formats are always refused. The vendor's limit is ND, or a tag that PyTorch puts on plain tensors.
  void require_nd() const;
  void limit_type(std::initializer_list<DType> allowed) const;
  void limit_to_floats() const { limit_type({DType::f16, DType::bf16, DType::f32}); }
  /// Contiguous, ND and of that type.
  void limit_to_plain(DType dtype) const;

  /// Moves the storage to `address`, once the tensor is known to fit there.
  void rebind(void* address);

  /// Checks the memory as it is now, and keeps it valid for as long as `pinned` is held.
  [[nodiscard]] Tensor resolve(Pin& pinned) const;

 private:
  [[nodiscard]] Pin pin_storage(const Storage& storage) const;

  const char* name_;
  bool given_ = false;
  aclFormat format_ = ACL_FORMAT_ND;
  TensorDesc desc_;
  Storage storage_;
  std::int64_t begin_ = 0;  // in bytes from the storage's address; both are 0 for an empty tensor
  std::int64_t end_ = 0;
};

}  // namespace tilewright::acl
