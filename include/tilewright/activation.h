#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tilewright {

/// A function applied to each result in float32, before it is rounded. NaN stays NaN.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    relu,
    leaky_relu,   ///< x, or slope * x where x is negative
    silu,         ///< x / (1 + exp(-x))
    gelu,         ///< x / 2 * (1 + erf(x / sqrt(2)))
    sigmoid,      ///< 1 / (1 + exp(-x))
    elu,          ///< x, or slope * (exp(x) - 1) where x is negative
    relu6,        ///< x, kept from 0 to 6
    hardsigmoid,  ///< relu6(x + 3) / 6
    hardswish,    ///< x * hardsigmoid(x)
  };

  struct Traits {
    std::string_view name;       ///< empty for a value that is no kind
    std::string_view parameter;  ///< what `slope` is called; empty if the function does not read it
    float default_slope;
  };

  static constexpr Traits traits_of(Kind function) {
    constexpr float unread = 0.01F;
    switch (function) {
      case Kind::none:
        return {"none", "", unread};
      case Kind::relu:
        return {"relu", "", unread};
      case Kind::leaky_relu:
        return {"leaky_relu", "slope", 0.01F};
      case Kind::silu:
        return {"silu", "", unread};
      case Kind::gelu:
        return {"gelu", "", unread};
      case Kind::sigmoid:
        return {"sigmoid", "", unread};
      case Kind::elu:
        return {"elu", "alpha", 1};
      case Kind::relu6:
        return {"relu6", "", unread};
      case Kind::hardsigmoid:
        return {"hardsigmoid", "", unread};
      case Kind::hardswish:
        return {"hardswish", "", unread};
    }
    return {"", "", unread};
  }

  constexpr Activation(Kind function = Kind::none) : kind(function), slope(traits_of(function).default_slope) {}
  constexpr Activation(Kind function, float negative_slope) : kind(function), slope(negative_slope) {}

  Kind kind;
  float slope;
};

namespace detail {

constexpr std::size_t count_activation_kinds() {
  std::size_t count = 0;
  while (!Activation::traits_of(static_cast<Activation::Kind>(count)).name.empty()) ++count;
  return count;
}

}  // namespace detail

/// Every kind, starting with `none`.
inline constexpr auto activation_kinds = [] {
  std::array<Activation::Kind, detail::count_activation_kinds()> kinds{};
  for (std::size_t index = 0; index < kinds.size(); ++index) kinds[index] = static_cast<Activation::Kind>(index);
  return kinds;
}();

}  // namespace tilewright
