#include "support/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

namespace tilewright::test {
namespace {

void protect(std::span<std::byte> pages, int access) {
  if (pages.empty() || mprotect(pages.data(), pages.size(), access) == 0) return;
  throw std::system_error(errno, std::generic_category(), "mprotect");
}

}  // namespace

GuardedBuffer::GuardedBuffer(std::size_t size, Guard guard) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t rounded = (size + page - 1) / page * page;
  void* start = mmap(nullptr, rounded + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  mapping_ = {static_cast<std::byte*>(start), rounded + 2 * page};
  pages_ = mapping_.subspan(page, rounded);
  bytes_ = guard == Guard::front ? pages_.first(size) : pages_.last(size);
  protect(pages_, PROT_READ | PROT_WRITE);
}

GuardedBuffer::GuardedBuffer(GuardedBuffer&& other) noexcept
    : mapping_(std::exchange(other.mapping_, {})), pages_(other.pages_), bytes_(other.bytes_) {}

GuardedBuffer::~GuardedBuffer() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

void GuardedBuffer::make_read_only() const { protect(pages_, PROT_READ); }

GuardedBuffer dirty_workspace(std::size_t size, Guard guard) {
  GuardedBuffer buffer(size, guard);
  std::memset(buffer.pages().data(), 0xFF, buffer.pages().size());
  return buffer;
}

}  // namespace tilewright::test
