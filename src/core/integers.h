#pragma once

#include <cstddef>
#include <cstdint>

#include "tilewright/tensor.h"

namespace tilewright::detail {

using Index = std::int64_t;

inline constexpr Index cache_line = 64;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }
constexpr Index round_down(Index a, Index multiple) { return a / multiple * multiple; }

/// These throw Error on overflow. Planning uses them wherever a size comes from several of the caller's numbers.
Index checked_add(Index a, Index b);
Index checked_mul(Index a, Index b);

struct Quotient {
  Index whole;
  Index rest;
};

/// For a >= 0 and b > 0. Many x86 cores take three times as long over a 64-bit division as over a 32-bit one.
constexpr Quotient divide(Index a, Index b) {
  if (a < b) return {0, a};
  if ((a >> 32) != 0) return {a / b, a % b};
  const auto narrow_a = static_cast<std::uint32_t>(a);
  const auto narrow_b = static_cast<std::uint32_t>(b);
  return {narrow_a / narrow_b, narrow_a % narrow_b};
}

/// The piece size that cuts `total` into as few pieces as `limit` does, but evenly, in multiples of `unit`.
/// It is at least `unit`, and otherwise at most `limit`.
constexpr Index even_piece(Index total, Index limit, Index unit = 1) {
  const Index units = total > unit ? ceil_div(total, unit) : 1;
  const Index most = limit > unit ? limit / unit : 1;
  return ceil_div(units, ceil_div(units, most)) * unit;
}

/// Piece number `index` of `whole`, cut into pieces of `size`. The last may be short.
constexpr Range piece_of(Range whole, Index size, Index index) {
  const Index begin = whole.begin + index * size;
  return {begin, whole.end - begin > size ? begin + size : whole.end};
}

constexpr Range overlap(Range a, Range b) {
  const Index begin = a.begin > b.begin ? a.begin : b.begin;
  const Index end = a.end < b.end ? a.end : b.end;
  return {begin, end > begin ? end : begin};
}

constexpr Range shifted(Range range, Index by) { return {range.begin + by, range.end + by}; }

}  // namespace tilewright::detail
