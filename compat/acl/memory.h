// The blocks that aclrtMalloc and aclrtMallocHost hand out. Any other address is the caller's own memory, whose size is
// unknown: it is accepted and not checked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>

#include "tilewright/tensor.h"

namespace tilewright::acl {

/// The one that TILEWRIGHT_ACL_DEVICE names. On a GPU, blocks are managed memory, which the CPU can address too.
Device chosen_device();

/// Keeps a block's bytes valid for queued work, even once the program has freed it. Null for the caller's own memory.
using Pin = std::shared_ptr<const void>;

/// Pins the block that holds `address`. Fails, naming the argument, if `size` bytes from there overrun it.
Pin pin(const void* address, std::uint64_t size, const char* name);

/// Tells apart the blocks that come to lie at one address: the serial number of the live one there, or 0 for none.
std::uint64_t block_serial(const void* address);

/// A copy for the caller, who releases it with free().
template <typename T>
T* malloc_copy(std::span<const T> values) {
  auto* copy = static_cast<T*>(std::malloc(std::max(values.size_bytes(), sizeof(T))));
  if (copy == nullptr) throw std::bad_alloc();
  std::copy(values.begin(), values.end(), copy);
  return copy;
}

}  // namespace tilewright::acl
