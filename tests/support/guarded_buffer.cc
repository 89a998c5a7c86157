#include "support/guarded_buffer.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace tilewright::test {
namespace {

#ifdef _WIN32
constexpr int readable = PAGE_READONLY, writable = PAGE_READWRITE;

std::size_t page_size() { return 4096; }
void* map(std::size_t size) { return VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS); }
void unmap(std::span<std::byte> pages) { VirtualFree(pages.data(), 0, MEM_RELEASE); }
bool allow(std::span<std::byte> pages, int access) {
  return VirtualAlloc(pages.data(), pages.size(), MEM_COMMIT, access) != nullptr;
}
#else
constexpr int readable = PROT_READ, writable = PROT_READ | PROT_WRITE;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
void* map(std::size_t size) {
  void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED ? start : nullptr;
}
void unmap(std::span<std::byte> pages) { munmap(pages.data(), pages.size()); }
bool allow(std::span<std::byte> pages, int access) { return mprotect(pages.data(), pages.size(), access) == 0; }
#endif

void protect(std::span<std::byte> pages, int access) {
  if (!pages.empty() && !allow(pages, access)) throw std::runtime_error("the pages cannot be protected");
}

/// Small mappings are used again, because fresh pages would be most of the cost of a small problem.
class SpareMappings {
 public:
  /// Its first and last pages are inaccessible.
  std::span<std::byte> take(std::size_t size) {
    const std::lock_guard lock(mutex_);
    if (auto node = spares_.extract(size)) {
      bytes_ -= size;
      return {node.mapped(), size};
    }
    void* start = map(size);
    if (start == nullptr) throw std::runtime_error("the pages cannot be mapped");
    return {static_cast<std::byte*>(start), size};
  }

  void give(std::span<std::byte> mapping) {
    const std::lock_guard lock(mutex_);
    if (mapping.size() > (1 << 20) || bytes_ > (256 << 20)) {
      unmap(mapping);
      return;
    }
    spares_.emplace(mapping.size(), mapping.data());
    bytes_ += mapping.size();
  }

 private:
  std::mutex mutex_;
  std::multimap<std::size_t, std::byte*> spares_;
  std::size_t bytes_ = 0;
};

SpareMappings& spare_mappings() {
  static SpareMappings spares;
  return spares;
}

}  // namespace

GuardedBuffer::GuardedBuffer(std::size_t size, Guard guard) {
  const std::size_t page = page_size(), rounded = (size + page - 1) / page * page;
  mapping_ = spare_mappings().take(rounded + 2 * page);
  pages_ = mapping_.subspan(page, rounded);
  bytes_ = guard == Guard::front ? pages_.first(size) : pages_.last(size);
  protect(pages_, writable);
  // qemu 7 reads the lanes that a masked load leaves out, which no real CPU does.
  static const bool readable_guard = std::getenv("TILEWRIGHT_TEST_READABLE_GUARD") != nullptr;
  if (readable_guard) protect(mapping_.last(page), readable);
}

GuardedBuffer::GuardedBuffer(GuardedBuffer&& other) noexcept
    : mapping_(std::exchange(other.mapping_, {})), pages_(other.pages_), bytes_(other.bytes_) {}

GuardedBuffer::~GuardedBuffer() {
  if (!mapping_.empty()) spare_mappings().give(mapping_);
}

void GuardedBuffer::make_read_only() const { protect(pages_, readable); }

bool all_bytes_are(int value, std::span<const std::byte> bytes) {
  if (bytes.empty()) return true;
  // Bytes are all equal when each equals the next.
  return bytes[0] == std::byte(value) && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

GuardedBuffer dirty_workspace(std::size_t size, Guard guard) {
  GuardedBuffer buffer(size, guard);
  std::memset(buffer.pages().data(), 0xFF, buffer.pages().size());
  return buffer;
}

}  // namespace tilewright::test
