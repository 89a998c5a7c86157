#pragma once

#include <cmath>

#include "problem/conv.h"

namespace tilewright::detail {

/// The input positions of one axis that an output is made from.
struct Taps {
  Index first = 0;
  Index count = 0;  ///< none for an output that lies in padding
  Index step = 1;
  Index divisor = 1;        ///< this axis's share of an average's
  float second_weight = 0;  ///< of a linear pair, whose weights add up to 1
};

struct ResampleAxis {
  enum class Rule : std::uint8_t { window, adaptive, nearest, nearest_exact, linear, linear_aligned, pad };

  /// For an axis of `along.input` inputs and `along.output` outputs. A window and a pad also read its other fields.
  [[nodiscard]] Taps taps(const ConvAxis& along, Index output) const {
    const auto share = [&](Index halves, Index round_up = 0) {
      __extension__ using Wide = __int128;
      return static_cast<Index>((Wide{halves} * along.input + round_up) / (2 * along.output));
    };
    switch (rule) {
      case Rule::window:
        return window(along, output);
      case Rule::adaptive: {
        const Index first = share(2 * output);
        const Index count = share(2 * output + 2, 2 * along.output - 1) - first;
        return {first, count, 1, count};
      }
      case Rule::nearest: {
        if (std::max(along.input, along.output) >= 1 << 24) return {share(2 * output), 1};
        const float scale = static_cast<float>(along.input) / static_cast<float>(along.output);
        return {std::min(static_cast<Index>(static_cast<float>(output) * scale), along.input - 1), 1};
      }
      case Rule::nearest_exact:
        return {share(2 * output + 1), 1};
      case Rule::linear:
        return pair(along, (real(output) + 0.5) * real(along.input) / real(along.output) - 0.5);
      case Rule::linear_aligned:
        return pair(along, real(output) * real(along.input - 1) / real(std::max<Index>(along.output - 1, 1)));
      case Rule::pad: {
        const Index source = padded_source(output - along.padding, along.input, mode);
        return {source, source >= 0 && source < along.input ? 1 : 0};
      }
    }
    return {};
  }

  Rule rule = Rule::pad;
  PadMode mode = PadMode::constant;
  bool counts_padding = false;

 private:
  static double real(Index value) { return static_cast<double>(value); }

  [[nodiscard]] Taps window(const ConvAxis& along, Index output) const {
    const Index start = output * along.stride - along.padding;
    const auto before = [&](Index position) {
      return std::min(along.kernel, ceil_div(std::max<Index>(0, position - start), along.dilation));
    };
    const Index count = before(along.input) - before(0);
    return {start + before(0) * along.dilation, count, along.dilation,
            counts_padding ? before(along.input + along.padding) : count};
  }

  static Taps pair(const ConvAxis& along, double place) {
    place = std::clamp(place, 0.0, real(along.input - 1));
    const auto weight = static_cast<float>(place - std::floor(place));
    return {static_cast<Index>(place), weight > 0 ? 2 : 1, 1, 1, weight};
  }
};

/// Each channel by itself. `volumes` has the extents, the tensors and the fused layers, and a convolution's operands.
struct ResampleProblem {
  /// A copy is the largest of one tap.
  enum class Blend : std::uint8_t { max, average, linear };

  ConvProblem volumes{};
  PerAxis<ResampleAxis> axes{};
  Blend blend = Blend::max;
  float fill = 0;  ///< for an output with no taps
};

}  // namespace tilewright::detail
