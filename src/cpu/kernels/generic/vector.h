// The kernels in this directory are written once, over a class V from an instruction set's vec.h. V supplies:
//
//   lanes, F, I, U              the vector types (float, int32 and uint32), on which the usual operators work
//   Part, part(n)               the first n lanes, for 0 < n <= lanes
//   has_masks                   whether a Part is as fast as All
//   load<bytes>(p, which)       elements of 1, 2 or 4 bytes, each zero-extended to a lane; other lanes are zero
//   store<bytes>(p, v, which)   the low bytes of each lane
//   load_f16, store_f16         the same, converting
//   stream(p, v), end_streams   an aligned store that bypasses the caches, and the fence that must follow such stores
//   splat, fma, sqrt, sum
//   min, max                    min(a, b) and max(a, b) give b if either is NaN
//   dot_i16(sums, a, b)         adds the products of each lane's two pairs of int16
//   transpose(rows)             of lanes x lanes
//   max_vectors, max_rows(n)    the register tile of a product: n vectors wide and max_rows(n) high
//   unrolled_steps              of such a tile. If over 1, V also has fma_in_place(), which the compiler cannot move
//   prefetched_steps            how far ahead a tile fetches its panel; 0 for not at all
//   Half                        optional: a narrower class, for work that would leave most lanes empty
//
// `which` is All or a Part. Everything here has internal linkage, so code built with one instruction set's flags can
// never be linked in place of another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/kernels/kernels.h"

#define TILEWRIGHT_INLINE [[gnu::always_inline]] inline
#define TILEWRIGHT_LAMBDA __attribute__((always_inline))
#define TILEWRIGHT_UNROLL _Pragma("GCC unroll 64")

namespace tilewright::detail {
namespace {

struct All {};

template <class V>
concept HasHalf = requires {
  typename V::Half;
};

template <class To, class From>
TILEWRIGHT_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

TILEWRIGHT_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
TILEWRIGHT_INLINE Index magnitude(Index stride) { return stride < 0 ? -stride : stride; }

/// Calls visit(index, which) for each vector of a row of `count` elements.
template <class V, class Visit>
TILEWRIGHT_INLINE void for_each_vector(Index count, const Visit& visit) {
  Index index = 0;
  for (; index + V::lanes <= count; index += V::lanes) visit(index, All{});
  if (index < count) visit(index, V::part(count - index));
}

/// Calls visit(std::integral_constant<int, value>), for a value from 1 to `most`.
template <int most, class Visit>
TILEWRIGHT_INLINE void with_constant(Index value, const Visit& visit) {
  if constexpr (most > 1) {
    if (value < most) return with_constant<most - 1>(value, visit);
  }
  visit(std::integral_constant<int, most>{});
}

/// `size` is a power of two.
template <class V, Index size>
TILEWRIGHT_INLINE void move_bytes(std::byte* to, const std::byte* from) {
  constexpr Index vector_bytes = V::lanes * word_size;
  if constexpr (size >= vector_bytes) {
    TILEWRIGHT_UNROLL
    for (Index at = 0; at < size; at += vector_bytes)
      V::template store<4>(to + at, V::template load<4>(from + at, All{}), All{});
  } else {
    std::memcpy(to, from, size);
  }
}

/// Copies fewer than 64 bytes without a call, which would make the compiler save every vector register.
TILEWRIGHT_INLINE void copy_few(void* to, const void* from, Index bytes) {
  Index done = 0;
  TILEWRIGHT_UNROLL
  for (Index size = 32; size > 0; size /= 2) {
    if ((bytes & size) == 0) continue;
    std::memcpy(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done, size);
    done += size;
  }
}

/// Partial loads and stores for instruction sets without masks: `whole` does a full one on a staging buffer.
template <class Load>
TILEWRIGHT_INLINE auto staged_load(const void* from, Index bytes, const Load& whole) {
  alignas(32) std::byte staged[32] = {};
  copy_few(staged, from, bytes & 63);
  return whole(staged);
}

template <class Store>
TILEWRIGHT_INLINE void staged_store(void* to, Index bytes, const Store& whole) {
  alignas(32) std::byte staged[64];
  whole(staged);
  copy_few(to, staged, bytes & 63);
}

}  // namespace
}  // namespace tilewright::detail
