// Choosing the scales of an int8 layer.
#pragma once

#include <span>

#include "tilewright/calibration.h"

namespace tilewright::detail {

struct ChannelStatistics {
  double lowest;   ///< at most 0
  double highest;  ///< at least 0
  double mean;
  double variance;
};

/// The statistics are of `rows` inputs. `weight` has a row for each element of `bias` and a column for each channel.
/// All values are finite. With `bounds_pairs`, the weights keep within largest_pair_sum.
QuantizedWeights quantize(std::span<const ChannelStatistics> channels, std::int64_t rows, std::span<const float> weight,
                          std::span<const float> bias, bool bounds_pairs);

}  // namespace tilewright::detail
