#include "cpu/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilewright::detail {
namespace {

constexpr int lowest_exponent = -192;
constexpr int fraction_bits = 52;
constexpr int bin_bits = 32;

/// The moments kernel sums in float32, which would drift over more.
constexpr Index most_float_rows = 1024;

}  // namespace

void ExactSum::add(double term) {
  const auto bits = std::bit_cast<std::int64_t>(term);
  const auto position = static_cast<int>(bits >> fraction_bits & 0x7FF) - 1023 - lowest_exponent;
  if (position < 0) return;
  const auto bin = static_cast<std::size_t>(position / bin_bits);
  if (bin >= bins_.size()) {
    not_finite_ += term;
    return;
  }
  constexpr std::int64_t one = std::int64_t{1} << fraction_bits;
  const std::int64_t digits = (bits & (one - 1)) | one;
  const std::int64_t sign = bits >> 63;
  bins_[bin] += Wide{(digits ^ sign) - sign} * (std::int64_t{1} << position % bin_bits);
}

void ExactSum::add(const ExactSum& other) {
  for (std::size_t bin = 0; bin < bins_.size(); ++bin) bins_[bin] += other.bins_[bin];
  not_finite_ += other.not_finite_;
}

double ExactSum::value() const {
  if (std::isnan(not_finite_)) return NAN;
  double sum = not_finite_;
  for (std::size_t bin = 0; bin < bins_.size(); ++bin) {
    if (bins_[bin] == 0) continue;
    sum +=
        std::ldexp(static_cast<double>(bins_[bin]), static_cast<int>(bin) * bin_bits + lowest_exponent - fraction_bits);
  }
  return sum;
}

void add_moments(MomentsKernel kernel, const float* from, Index pitch, Index rows, Index columns, ChannelSums* to) {
  constexpr Index width = 64;
  std::array<float, width> pivots;
  std::array<float, width> sums;
  std::array<float, width> squares;
  for (Index top = 0; top < rows; top += most_float_rows) {
    const Index height = std::min(most_float_rows, rows - top);
    const auto count = static_cast<double>(height);
    ChannelSums* channel = to;
    for (Index first = 0; first < columns; first += width) {
      const Index some = std::min(width, columns - first);
      kernel({from + top * pitch + first, pitch, height, some, pivots.data(), sums.data(), squares.data()});
      for (std::size_t at = 0; at < static_cast<std::size_t>(some); ++at, ++channel) {
        const double pivot = pivots[at];
        const double sum = sums[at];
        channel->values.add(count * pivot + sum);
        channel->squares.add(squares[at] + pivot * (2 * sum + count * pivot));
      }
    }
  }
}

}  // namespace tilewright::detail
