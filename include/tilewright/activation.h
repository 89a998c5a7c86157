#pragma once

#include <cstdint>

namespace tilewright {

/// A function applied to each result in float32, before it is rounded. NaN stays NaN.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    relu,
    leaky_relu,  ///< x, or slope * x where x is negative
    silu,        ///< x / (1 + exp(-x))
    gelu,        ///< x / 2 * (1 + erf(x / sqrt(2)))
  };

  constexpr Activation(Kind function = Kind::none, float negative_slope = 0.01F)
      : kind(function), slope(negative_slope) {}

  Kind kind;
  float slope;
};

}  // namespace tilewright
