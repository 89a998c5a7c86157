// Gathering the statistics from which a layer's int8 scales are chosen. Every tensor is valid.
#pragma once

#include <span>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/linear/quantize.h"

namespace tilewright::detail {

/// Per channel, over the rows observed so far.
struct ChannelTotals {
  std::span<float> lowest;
  std::span<float> highest;
  std::span<double> sums;
  std::span<double> squares;
};

/// Adds the rows of norm(x) to `totals`, and returns their number.
Index observe_rows(const Kernels& kernels, const ConstTensor& x, const LayerNorm& norm, const ChannelTotals& totals);

/// From the ChannelTotals of that many rows.
std::vector<ChannelStatistics> statistics_of(std::span<const float> lowest, std::span<const float> highest,
                                             std::span<const double> sums, std::span<const double> squares, Index rows);

/// As float32, row-major.
std::vector<float> read_matrix(const Kernels& kernels, const ConstTensor& matrix);

}  // namespace tilewright::detail
