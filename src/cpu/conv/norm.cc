#include "cpu/conv/norm.h"

#include <cmath>

namespace tilewright::detail {

NormFactors::NormFactors(const Norm& norm, Index channels, const Kernels& kernels) : norm_(norm), channels_(channels) {
  if (norm.gamma) gamma_ = {kernels, *norm.gamma};
  if (norm.beta) beta_ = {kernels, *norm.beta};
}

Epilogue NormFactors::epilogue(const Operands& operands, const Statistics& statistics, float* buffer) const {
  float* minus_means = buffer;
  float* gains = buffer + channels_;
  const float* gamma = gamma_.read_floats(operands.data[ConvProblem::gamma_operand], {0, channels_}, gains);
  const float* beta = beta_.read_floats(operands.data[ConvProblem::beta_operand], {0, channels_}, gains + channels_);
  const Index members = channels_ / norm_.groups;
  for (Index first = 0; first < channels_; first += members) {
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (Index channel = first; channel < first + members; ++channel) sum += term(channel);
      return sum / static_cast<double>(members);
    };
    const double mean = average([&](Index channel) { return statistics.mean(channel); });
    const double variance = average([&](Index channel) {
      const double shift = statistics.mean(channel) - mean;
      return statistics.variance(channel) + shift * shift;
    });
    const double gain = 1 / std::sqrt(variance + norm_.eps);
    for (Index channel = first; channel < first + members; ++channel) {
      minus_means[channel] = static_cast<float>(-mean);
      gains[channel] = static_cast<float>(gamma != nullptr ? gain * gamma[channel] : gain);
    }
  }
  return {minus_means, gains, beta, norm_.activation};
}

}  // namespace tilewright::detail
