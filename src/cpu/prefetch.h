#pragma once

#include <array>
#include <span>

#include "cpu/gather.h"
#include "cpu/kernels/lookahead.h"

namespace tilewright::detail {

/// Collects the memory for a Lookahead. What does not fit is dropped, since prefetching is only a hint.
class PrefetchList {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): the spans stay uninitialised
  PrefetchList() {}
  PrefetchList(const PrefetchList&) = delete;
  PrefetchList& operator=(const PrefetchList&) = delete;

  /// Adds a strided box of elements. The levels may be in any order, and are overwritten.
  void add(const std::byte* first, Index element_size, std::span<Level> levels);
  void add(const std::byte* first, Index bytes);
  void add(const Block& block, Index element_size);
  void clear() {
    count_ = 0;
    lines_ = 0;
  }

  /// Spreads the list over about `steps` steps of a full register tile.
  Lookahead* spread_over(Index steps);

 private:
  void add_nested(const std::byte* first, Index bytes, std::span<const Level> levels);

  std::array<Lookahead::Span, 2048> spans_;
  std::size_t count_ = 0;
  Index lines_ = 0;
  Lookahead lookahead_;
};

}  // namespace tilewright::detail
