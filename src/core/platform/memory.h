#pragma once

#include <cstddef>

namespace tilewright::detail {

/// Uninitialised bytes that start on a cache line, in large pages if there are enough. Null if there is no room.
void* allocate_aligned(std::size_t size);
void free_aligned(void* start);

/// For the whole large pages within some memory. They spare page faults, and the address translation of what is
/// streamed through again and again. A system without them ignores this.
void advise_large_pages(void* start, std::size_t size);

}  // namespace tilewright::detail
