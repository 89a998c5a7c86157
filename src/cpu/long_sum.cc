#include "cpu/long_sum.h"

#include <algorithm>

namespace tilewright::detail {

void LongSum::end_lap(Index part, Sums sums, Index rows, Index columns, std::byte* totals) const {
  auto* total = reinterpret_cast<double*>(totals);
  if (part < lap_) std::fill_n(total, rows * columns, 0.0);
  for (Index row = 0; row < rows; ++row, total += columns) {
    float* sum = sums.at(row, 0).floats();
#pragma omp simd
    for (Index column = 0; column < columns; ++column) {
      total[column] += sum[column];
      sum[column] = static_cast<float>(total[column]);
    }
  }
}

}  // namespace tilewright::detail
