#include "compat/acl/memory.h"

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string_view>

#include "acl/acl.h"
#include "compat/acl/handles.h"
#include "compat/acl/stream.h"
#include "tilewright/cuda.h"

namespace tilewright::acl {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::string_view device_allocator = "aclrtMalloc";
constexpr std::string_view host_allocator = "aclrtMallocHost";

struct Block {
  Pin bytes;
  std::size_t size = 0;
  std::string_view allocator;
  std::uint64_t serial = 0;
};

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

std::shared_ptr<void> try_allocate(std::size_t size) {
  if (chosen_device() == Device::cuda) return cuda::allocate(size, cuda::Memory::managed);
  void* address = nullptr;
  return posix_memalign(&address, alignment, size) == 0 ? std::shared_ptr<void>(address, std::free) : nullptr;
}

class Blocks {
 public:
  void* allocate(std::size_t size, std::string_view allocator) {
    require(size > 0, "size must not be 0");
    // The spare byte keeps any other memory from starting at the block's end, so that address counts as an overrun.
    const std::shared_ptr<void> bytes = size < PTRDIFF_MAX ? try_allocate(size + 1) : nullptr;
    if (!bytes) fail({.runtime = ACL_ERROR_BAD_ALLOC}, "cannot allocate ", size, " bytes");
    void* address = bytes.get();
    Block block{bytes, size, allocator};
    const std::lock_guard lock(mutex_);
    block.serial = ++allocated_;
    blocks_.emplace(number_of(address), std::move(block));
    return address;
  }

  void release(const void* address, std::string_view allocator) {
    if (address == nullptr) fail(null_argument, "the address is null");
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(number_of(address));
    require(found != blocks_.end(), "the address has already been freed, or did not come from ", allocator);
    require(found->second.allocator == allocator, "the address came from ", found->second.allocator, ", not ",
            allocator);
    blocks_.erase(found);
  }

  /// A block without bytes if there is none.
  Block containing(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto after = blocks_.upper_bound(number_of(address));
    if (after == blocks_.begin()) return {};
    const auto& [start, block] = *std::prev(after);
    return number_of(address) - start <= block.size ? block : Block{};
  }

 private:
  std::mutex mutex_;
  std::map<std::uintptr_t, Block> blocks_;
  std::uint64_t allocated_ = 0;
};

Pin pin_argument(const void* address, std::size_t count, const char* name) {
  if (address == nullptr && count > 0) fail(null_argument, name, " is null");
  return pin(address, count, name);
}

/// Checks a copy and returns the task that makes it.
auto copy_task(void* dst, std::size_t dest_max, const void* src, std::size_t count, int kind) {
  require(kind >= ACL_MEMCPY_HOST_TO_HOST && kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, "kind must be from 0 to 3, got ",
          kind);
  require(count <= dest_max, "count (", count, ") exceeds destMax (", dest_max, ")");
  return [=, pins = std::pair{pin_argument(dst, count, "dst"), pin_argument(src, count, "src")}] {
    if (count > 0) std::memmove(dst, src, count);
  };
}

auto fill_task(void* address, std::size_t max_count, std::int32_t value, std::size_t count) {
  require(count <= max_count, "count (", count, ") exceeds maxCount (", max_count, ")");
  return [=, pinned = pin_argument(address, count, "devPtr")] {
    if (count > 0) std::memset(address, value, count);
  };
}

std::size_t bytes_in_pages(int sysconf_name) {
  return static_cast<std::size_t>(sysconf(sysconf_name)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace

Device chosen_device() {
  const char* setting = std::getenv("TILEWRIGHT_ACL_DEVICE");
  const std::string_view name = setting != nullptr && *setting != 0 ? setting : "cpu";
  require(name == "cpu" || name == "cuda", "TILEWRIGHT_ACL_DEVICE must be cpu or cuda, got '", name, "'");
  return name == "cuda" ? Device::cuda : Device::cpu;
}

Pin pin(const void* address, std::uint64_t size, const char* name) {
  const Block block = immortal<Blocks>().containing(address);
  if (!block.bytes) return nullptr;
  const std::size_t start = number_of(address) - number_of(block.bytes.get());
  require(size <= block.size - start, name, " overruns its ", block.allocator, " block: it needs ", size,
          " bytes from offset ", start, ", and the block has ", block.size);
  return block.bytes;
}

std::uint64_t block_serial(const void* address) { return immortal<Blocks>().containing(address).serial; }

}  // namespace tilewright::acl

using namespace tilewright::acl;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return runtime_call(__func__, [&] {
    void*& result = pointee(devPtr, "devPtr");
    result = immortal<Blocks>().allocate(size, device_allocator);
  });
}

aclError aclrtFree(void* devPtr) {
  return runtime_call(__func__, [&] { immortal<Blocks>().release(devPtr, device_allocator); });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  return runtime_call(__func__, [&] {
    void*& result = pointee(hostPtr, "hostPtr");
    result = immortal<Blocks>().allocate(size, host_allocator);
  });
}

aclError aclrtFreeHost(void* hostPtr) {
  return runtime_call(__func__, [&] { immortal<Blocks>().release(hostPtr, host_allocator); });
}

aclError aclrtGetMemInfo(aclrtMemAttr /*attr*/, size_t* freeBytes, size_t* totalBytes) {
  return runtime_call(__func__, [&] {
    size_t& total = pointee(totalBytes, "totalBytes");
    pointee(freeBytes, "freeBytes") = bytes_in_pages(_SC_AVPHYS_PAGES);
    total = bytes_in_pages(_SC_PHYS_PAGES);
  });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind) {
  return runtime_call(__func__, [=] { copy_task(dst, destMax, src, count, kind)(); });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
  const char* function = __func__;
  return runtime_call(function, [=] { enqueue(stream, function, copy_task(dst, destMax, src, count, kind)); });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return runtime_call(__func__, [=] { fill_task(devPtr, maxCount, value, count)(); });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream stream) {
  const char* function = __func__;
  return runtime_call(function, [=] { enqueue(stream, function, fill_task(devPtr, maxCount, value, count)); });
}
