#include "cuda/norm.h"

#include "cuda/kernels/elements.h"

namespace tilewright::detail::gpu {
namespace {

/// A block takes one channel of one item, and passes over it twice.
struct MeasureKernel {
  static constexpr int threads = 256;

  /// The sum of all threads' terms, in a fixed order.
  static TILEWRIGHT_DEVICE double block_sum(double term, int thread) {
    auto* sums = reinterpret_cast<double*>(shared_memory());
    barrier();
    sums[thread] = term;
    for (int half = threads / 2; half > 0; half /= 2) {
      barrier();
      if (thread < half) sums[thread] += sums[thread + half];
    }
    barrier();
    return sums[0];
  }

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = divide(block, channels);
    double mean = 0;
    for (int part = 0; part < 2; ++part) {
      double sum = 0;
      for (Index row = thread; row < rows; row += threads) {
        const double value = load_float(from.data, from.dtype, from.offset(place.whole, row, place.rest)) - mean;
        sum += part == 0 ? value : value * value;
      }
      mean = block_sum(sum, thread) / static_cast<double>(rows);
      if (thread == 0) store(to.address(place.whole, place.rest, part), static_cast<float>(mean));
    }
  }

  View from;
  Index rows;
  Index channels;
  Statistics to;
};

/// A thread takes one group of one item.
struct FactorsKernel : NormFactors {
  static constexpr int threads = 64;

  TILEWRIGHT_DEVICE void operator()(Index block, int thread) const {
    const Quotient place = divide(block * threads + thread, groups);
    const Index item = place.whole;
    if (item >= items) return;
    const Index members = channels / groups;
    const Index first = place.rest * members;
    double mean = 0;
    for (Index c = first; c < first + members; ++c) mean += load<float>(statistics.address(item, c, 0));
    mean /= static_cast<double>(members);
    double variance = 0;
    for (Index c = first; c < first + members; ++c) {
      const double shift = load<float>(statistics.address(item, c, 0)) - mean;
      variance += load<float>(statistics.address(item, c, 1)) + shift * shift;
    }
    const double gain = 1 / sqrt(variance / static_cast<double>(members) + eps);
    for (Index c = first; c < first + members; ++c) {
      const float weight = gamma.data != nullptr ? load_float(gamma.data, gamma.dtype, c * gamma.stride) : 1;
      store(minus_means + 4 * (item * channels + c), static_cast<float>(-mean));
      store(gains + 4 * (item * channels + c), static_cast<float>(gain * weight));
    }
  }
};

}  // namespace

void measure(const View& from, Index items, Index rows, Index channels, const Statistics& to, Stream stream) {
  launch(MeasureKernel{from, rows, channels, to}, items * channels, stream, MeasureKernel::threads * sizeof(double));
}

void compute(const NormFactors& factors, Stream stream) {
  launch(FactorsKernel{factors}, ceil_div(factors.items * factors.groups, FactorsKernel::threads), stream);
}

}  // namespace tilewright::detail::gpu
