// Reductions along rows, for a band of as many rows as there are lanes.
#pragma once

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

/// Lane r of the result joins the lanes of row(r), for r below `rows`. The other lanes repeat the first.
template <class V, class Row, class Join>
TILEWRIGHT_INLINE typename V::F reduce_rows(Index rows, const Row& row, const Join& join) {
  using F = typename V::F;
  F partial[V::lanes];
  for (Index r = 0; r < V::lanes; ++r) partial[r] = r < rows ? row(r) : partial[0];
  typename V::I block[V::lanes];
  TILEWRIGHT_UNROLL
  for (int r = 0; r < V::lanes; ++r) block[r] = as<typename V::I>(partial[r]);
  V::transpose(block);
  TILEWRIGHT_UNROLL
  for (int half = V::lanes / 2; half > 0; half /= 2) {
    TILEWRIGHT_UNROLL
    for (int r = 0; r < half; ++r) block[r] = as<typename V::I>(join(as<F>(block[r]), as<F>(block[r + half])));
  }
  return as<F>(block[0]);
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
