#include "cpu/norm_factors.h"

#include <cmath>

namespace tilewright::detail {

NormFactors::NormFactors(const Norm& norm, Index channels, const Kernels& kernels) : norm_(norm), channels_(channels) {
  if (norm.gamma) gamma_ = {kernels, *norm.gamma};
  if (norm.beta) beta_ = {kernels, *norm.beta};
}

Epilogue NormFactors::epilogue(const std::byte* gamma_data, const std::byte* beta_data, const Statistics& statistics,
                               float* buffer) const {
  float* minus_means = buffer;
  float* gains = buffer + channels_;
  float* offsets = gains + channels_;
  const float* gamma = gamma_.read_floats(gamma_data, {0, channels_}, gains);
  const float* beta = beta_.read_floats(beta_data, {0, channels_}, offsets);
  const auto mean_of = [&](Index channel) {
    return double{statistics.mean(channel)} + (statistics.mean_rests != nullptr ? statistics.mean_rests[channel] : 0);
  };
  constexpr double negligible = 1e-6;
  bool has_offsets = beta != nullptr;
  const Index members = channels_ / norm_.groups;
  for (Index first = 0; first < channels_; first += members) {
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (Index channel = first; channel < first + members; ++channel) sum += term(channel);
      return sum / static_cast<double>(members);
    };
    const double mean = average(mean_of);
    const double variance = average([&](Index channel) {
      const double shift = mean_of(channel) - mean;
      return statistics.variance(channel) + shift * shift;
    });
    const double gain = 1 / std::sqrt(variance + norm_.eps);
    // Where the spread is small beside the mean, the gain would magnify the rounding of the mean.
    const double rest = mean - static_cast<float>(mean);
    const bool corrects = std::isfinite(gain) && std::abs(rest) * gain > negligible;
    has_offsets |= corrects;
    for (Index channel = first; channel < first + members; ++channel) {
      minus_means[channel] = static_cast<float>(-mean);
      gains[channel] = static_cast<float>(gamma != nullptr ? gain * gamma[channel] : gain);
      offsets[channel] =
          static_cast<float>((beta != nullptr ? beta[channel] : 0) - (corrects ? rest * gains[channel] : 0));
    }
  }
  return {minus_means, gains, has_offsets ? offsets : nullptr, norm_.activation};
}

}  // namespace tilewright::detail
