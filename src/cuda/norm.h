// The statistics and factors of the norms around a convolution.
#pragma once

#include "cuda/convert.h"

namespace tilewright::detail::gpu {

/// A mean and a biased variance for each item and channel, in float32.
struct Statistics {
  [[nodiscard]] constexpr std::byte* address(Index item, Index channel, Index part) const {
    return data + 4 * (item * strides[0] + channel * strides[1] + part * strides[2]);
  }

  std::byte* data;
  std::array<Index, 3> strides;
};

/// Measures each column of each matrix. One with no rows gives NaN.
void measure(const View& from, Index items, Index rows, Index channels, const Statistics& to, Stream stream);

/// What makes a norm (x + minus_means) * gains + beta. Both results are float32 [items,channels].
struct NormFactors {
  Statistics statistics;
  Index items;
  Index channels;
  Index groups;
  double eps;
  PerColumn gamma;
  std::byte* minus_means;
  std::byte* gains;
};

void compute(const NormFactors& factors, Stream stream);

}  // namespace tilewright::detail::gpu
