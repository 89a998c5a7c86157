#pragma once

#include <cstdint>

#include "aclnn/acl_meta.h"
#include "compat/acl/handles.h"
#include "compat/acl/memory.h"
#include "tilewright/tensor.h"

namespace tilewright::acl {

/// The address of a tensor's storage.
struct Storage {
  Storage() = default;
  explicit Storage(void* start) : address(start), block(block_serial(start)) {}

  void* address = nullptr;
  std::uint64_t block = 0;  ///< the serial number of the block that it was in; 0 for the caller's own memory
};

/// What an aclTensor stands for. It never changes.
struct TensorRecord : Handled {
  aclDataType type = ACL_DT_UNDEFINED;
  aclFormat format = ACL_FORMAT_ND;
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
  Dims storage_shape;
  Storage storage;
};

}  // namespace tilewright::acl
