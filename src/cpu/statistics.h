// Means and variances that come out the same in whatever order their parts are added.
#pragma once

#include <array>

#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

/// A sum of doubles that are smaller than 2^288, kept in fixed point. Terms below 2^-192 count as zero.
class ExactSum {
 public:
  void add(double term);
  void add(const ExactSum& other);
  [[nodiscard]] double value() const;

 private:
  __extension__ using Wide = __int128;

  std::array<Wide, 15> bins_{};  // each counts units 2^32 times those of the one before
  double not_finite_ = 0;
};

struct ChannelSums {
  ExactSum values;
  ExactSum squares;
};

/// Adds each column of a row-major block, of at least one row, to its channel's sums.
void add_moments(MomentsKernel kernel, const float* from, Index pitch, Index rows, Index columns, ChannelSums* to);

}  // namespace tilewright::detail
