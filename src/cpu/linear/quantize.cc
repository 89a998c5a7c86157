// A channel's *step* is the distance between two of its int8 levels. It is folded into that column of the weight, whose
// rows are then rounded with one scale each. The smallest steps suit the activations best, but make the columns of
// outlier channels so large that the rest of each row rounds to nothing. So the steps are chosen to balance the two.
#include "cpu/linear/quantize.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/kernels/kernels.h"

namespace tilewright::detail {
namespace {

/// Later inputs will go somewhat beyond the observed ones.
constexpr double headroom = 1.25;
constexpr double levels = 255;
constexpr double largest_weight = 127;

using Vector = std::vector<double>;

/// How far each channel's levels must reach from zero on one side.
///
/// A channel that stayed quiet on the observed inputs may be the loudest on the next one, as happens after attention
/// and GELU, and clipping it costs far more than a coarser step. So each gets the room that the loud ones took, and
/// more if few rows were seen. Loudness is the extreme times the norm of the weight's column, which does not change
/// when a factor moves between the two.
Vector room(std::span<const ChannelStatistics> channels, double ChannelStatistics::*extreme, const Vector& importance,
            std::int64_t rows) {
  Vector loudness;
  for (std::size_t channel = 0; channel < channels.size(); ++channel) {
    if (const double reach = std::abs(channels[channel].*extreme); reach > 0)
      loudness.push_back(reach * importance[channel]);
  }
  std::ranges::sort(loudness);
  const auto percentile = [&](std::size_t percent) {
    return loudness.empty() ? 0 : loudness[(loudness.size() - 1) * percent / 100];
  };
  // The second term keeps a few true outliers from coarsening every other channel.
  const double loud = std::min(percentile(99), 3 * percentile(90)) * std::min(2.0, 1 + 12 / std::sqrt(rows));
  Vector result;
  for (std::size_t channel = 0; channel < channels.size(); ++channel)
    result.push_back(std::max(headroom * std::abs(channels[channel].*extreme), loud / importance[channel]));
  return result;
}

class Balance {
 public:
  Balance(std::span<const ChannelStatistics> channels, std::int64_t rows, std::span<const float> weight,
          bool bounds_pairs)
      : channels_(channels),
        weight_(weight),
        bounds_pairs_(bounds_pairs),
        peaks_(channels.size()),
        energies_(channels.size()) {
    for (std::size_t at = 0; at < weight.size(); ++at) {
      const double value = weight[at];
      peaks_[at % channels.size()] = std::max(peaks_[at % channels.size()], std::abs(value));
      energies_[at % channels.size()] += value * value;
    }
    Vector importance;
    const double faintest = std::max<double>(std::sqrt(std::ranges::max(energies_)) / 1024, 0x1p-100);
    for (const double energy : energies_) importance.push_back(std::max(std::sqrt(energy), faintest));
    const Vector below = room(channels, &ChannelStatistics::lowest, importance, rows);
    const Vector above = room(channels, &ChannelStatistics::highest, importance, rows);
    for (std::size_t channel = 0; channel < channels.size(); ++channel) {
      const double range = below[channel] + above[channel];
      least_.push_back((range > 0 ? range : 1) / levels);
      middles_.push_back((above[channel] - below[channel]) / 2);
    }
    const double floor = std::max<double>(std::ranges::max(peaks_) / 1024, std::numeric_limits<float>::min());
    for (double& peak : peaks_) peak = std::max(peak, floor);
  }

  [[nodiscard]] Vector best_steps() const {
    Vector best = least_;
    double least_error = error_of(best);
    for (const double share : {0.0, 0.25, 0.5, 0.625, 0.75, 0.875}) {
      Vector shape;
      double fit = 0;  // the factor at which the shape leaves every channel its room
      for (std::size_t channel = 0; channel < least_.size(); ++channel) {
        shape.push_back(std::pow(least_[channel], share) / std::pow(peaks_[channel], 1 - share));
        fit = std::max(fit, least_[channel] / shape[channel]);
      }
      for (const double factor : {1.0, 0.5, 0.25, 0.125, 0.03}) {
        Vector steps = least_;
        for (std::size_t channel = 0; channel < steps.size(); ++channel) {
          steps[channel] = std::max(steps[channel], factor * fit * shape[channel]);
        }
        const double error = error_of(steps);
        if (error >= least_error) continue;
        least_error = error;
        best = steps;
      }
    }
    return best;
  }

  /// The value that belongs between the two middle levels.
  [[nodiscard]] double middle(std::size_t channel) const { return middles_[channel]; }

  /// The least scale of the row that starts at `first`.
  [[nodiscard]] double row_scale(std::size_t first, const Vector& steps) const {
    double largest = 0;
#pragma omp simd reduction(max : largest)
    for (std::size_t channel = 0; channel < steps.size(); ++channel) {
      const double magnitude = std::abs(weight_[first + channel]) * steps[channel];
      largest = magnitude > largest ? magnitude : largest;
    }
    // Rounding both weights of a pair adds at most 1 to their sum.
    static_assert(largest_weight + 1 <= largest_pair_sum);
    for (std::size_t channel = 0; bounds_pairs_ && channel + 1 < steps.size(); channel += 2) {
      const std::size_t at = first + channel;
      largest = std::max(largest, std::abs(weight_[at] * steps[channel] + weight_[at + 1] * steps[channel + 1]));
    }
    return largest / largest_weight;
  }

 private:
  /// Twelve times the expected squared error of an output row, if roundings are uniform and independent.
  [[nodiscard]] double error_of(const Vector& steps) const {
    double from_activations = 0;
    double spread = 0;
    for (std::size_t channel = 0; channel < steps.size(); ++channel) {
      from_activations += steps[channel] * steps[channel] * energies_[channel];
      spread += channels_[channel].variance / (steps[channel] * steps[channel]);
    }
    double scales = 0;
    for (std::size_t first = 0; first < weight_.size(); first += steps.size())
      scales += std::pow(row_scale(first, steps), 2);
    return from_activations + scales * spread;
  }

  std::span<const ChannelStatistics> channels_;
  std::span<const float> weight_;
  bool bounds_pairs_;
  Vector peaks_;     // of the weight's columns
  Vector energies_;  // their sums of squares
  Vector least_;     // the steps that just hold each channel
  Vector middles_;
};

}  // namespace

QuantizedWeights quantize(std::span<const ChannelStatistics> channels, std::int64_t rows, std::span<const float> weight,
                          std::span<const float> bias, bool bounds_pairs) {
  const Balance balance(channels, rows, weight, bounds_pairs);
  const Vector steps = balance.best_steps();
  QuantizedWeights result;
  Vector mean_levels;
  for (std::size_t index = 0; index < channels.size(); ++index) {
    const ChannelStatistics& channel = channels[index];
    // A whole offset gives zero a level of its own.
    const double offset = std::nearbyint(-0.5 - balance.middle(index) / steps[index]);
    result.quant_scale.push_back(static_cast<float>(1 / steps[index]));
    result.quant_offset.push_back(static_cast<float>(offset));
    mean_levels.push_back(channel.mean / steps[index] + offset);
  }

  result.weight.reserve(weight.size());
  for (std::size_t row = 0; row < bias.size(); ++row) {
    const std::span<const float> values = weight.subspan(row * channels.size(), channels.size());
    double mean_output = bias[row];
    for (std::size_t index = 0; index < values.size(); ++index) mean_output += values[index] * channels[index].mean;
    // The bias must fit in int32 beside the sum.
    const auto scale = static_cast<float>(
        std::max({balance.row_scale(row * channels.size(), steps), std::abs(mean_output) * 0x1p-29, 0x1p-100}));
    double offset = mean_output / scale;
    for (std::size_t index = 0; index < values.size(); ++index) {
      const double level = std::nearbyint(values[index] * steps[index] / scale);
      result.weight.push_back(static_cast<std::int8_t>(level));
      offset -= level * mean_levels[index];
    }
    result.bias.push_back(static_cast<std::int32_t>(std::nearbyint(offset)));
    result.dequant_scale.push_back(scale);
  }
  return result;
}

}  // namespace tilewright::detail
