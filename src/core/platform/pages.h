#pragma once

#include <cstddef>

namespace tilewright::detail {

inline constexpr std::size_t large_page = 2 << 20;

/// For the whole large pages within some memory. They spare page faults, and the address translation of what is
/// streamed through again and again. A system without them ignores this.
void advise_large_pages(void* start, std::size_t size);

}  // namespace tilewright::detail
