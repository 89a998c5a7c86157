// Reductions along rows, for a band of as many rows as there are lanes.
#pragma once

#include <utility>

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

/// Whether each lane is among the first `count`.
template <class V>
TILEWRIGHT_INLINE auto first_lanes(Index count) {
  typename V::I lane{};
  for (int index = 0; index < V::lanes; ++index) lane[index] = index;
  return lane < static_cast<int>(count);
}

/// Joins each lane with the one `step` away: those of `a` where the lane's number lacks that bit, and else those of
/// `b`.
template <int step, class F, class Join, int... lane>
TILEWRIGHT_INLINE F fold_pair(F a, F b, const Join& join, std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int lanes = sizeof...(lane);
  return join(__builtin_shufflevector(a, b, ((lane & step) != 0 ? lanes + lane : lane)...),
              __builtin_shufflevector(a, b, ((lane & step) != 0 ? lanes + lane - step : lane + step)...));
}

/// Lane r of the result joins its own group of `count` lanes of rows[r % count]. `join` is commutative.
template <class V, int count = V::lanes, class Join>
TILEWRIGHT_INLINE typename V::F fold_rows(const typename V::F* rows, const Join& join) {
  if constexpr (count == 1) {
    return rows[0];
  } else {
    return fold_pair<count / 2>(fold_rows<V, count / 2>(rows, join), fold_rows<V, count / 2>(rows + count / 2, join),
                                join, std::make_integer_sequence<int, V::lanes>());
  }
}

/// Lane r of the result joins the lanes of row(r), for r below `rows`. The other lanes repeat the first.
template <class V, class Row, class Join>
TILEWRIGHT_INLINE typename V::F reduce_rows(Index rows, const Row& row, const Join& join) {
  typename V::F partial[V::lanes];
  for (Index r = 0; r < V::lanes; ++r) partial[r] = r < rows ? row(r) : partial[0];
  return fold_rows<V>(partial, join);
}

/// Lane r of the result is the sum of row r. stretch(r, first, count) sums those columns lane by lane. A long row comes
/// in several stretches, which start on whole vectors and are added up in float64.
template <class V, class Stretch>
TILEWRIGHT_INLINE typename V::F sum_rows(Index rows, Index columns, const Stretch& stretch) {
  using F = typename V::F;
  constexpr Index longest = 256 * V::lanes;
  const auto add = [](F a, F b) TILEWRIGHT_LAMBDA { return a + b; };
  const auto short_row = [&](Index r) TILEWRIGHT_LAMBDA { return stretch(r, 0, columns); };
  if (columns <= longest) return reduce_rows<V>(rows, short_row, add);
  F sums{};
  for (Index r = 0; r < rows; ++r) {
    double total = 0;
    for (Index first = 0; first < columns; first += longest)
      total += V::sum(stretch(r, first, smaller(longest, columns - first)));
    sums[r] = static_cast<float>(total);
  }
  return sums;
}

}  // namespace
}  // namespace tilewright::detail
