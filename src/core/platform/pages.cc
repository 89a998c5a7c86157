#include "core/platform/pages.h"

#include <sys/mman.h>

#include <cstdint>

namespace tilewright::detail {

void advise_large_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % large_page;
  if (size < skipped + large_page) return;
  madvise(static_cast<std::byte*>(start) + skipped, (size - skipped) / large_page * large_page, MADV_HUGEPAGE);
#endif
}

}  // namespace tilewright::detail
