#include "core/platform/memory.h"

#include <cstdint>
#include <cstdlib>

#include "core/integers.h"

#ifdef _WIN32
#include <malloc.h>
#else
#include <sys/mman.h>
#endif

namespace tilewright::detail {

#ifdef MADV_HUGEPAGE
constexpr std::size_t large_page = 2 << 20;

void advise_large_pages(void* start, std::size_t size) {
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % large_page;
  if (size < skipped + large_page) return;
  madvise(static_cast<std::byte*>(start) + skipped, (size - skipped) / large_page * large_page, MADV_HUGEPAGE);
}
#else
// Windows grants them only to accounts with a privilege, and macOS on Arm has none.
constexpr std::size_t large_page = cache_line;

void advise_large_pages(void* /*start*/, std::size_t /*size*/) {}
#endif

#ifdef _WIN32
void* allocate_aligned(std::size_t size) { return _aligned_malloc(size > 0 ? size : 1, large_page); }

void free_aligned(void* start) { _aligned_free(start); }
#else
void* allocate_aligned(std::size_t size) {
  void* start = nullptr;
  if (posix_memalign(&start, size >= large_page ? large_page : cache_line, size > 0 ? size : 1) != 0) return nullptr;
  advise_large_pages(start, size);
  return start;
}

void free_aligned(void* start) { std::free(start); }
#endif

}  // namespace tilewright::detail
