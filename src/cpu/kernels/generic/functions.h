// Functions of floats, accurate to a few units in the last place of a result near 1. NaN stays NaN.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

template <class V, class... Rest>
TILEWRIGHT_INLINE typename V::F polynomial(typename V::F x, float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return V::splat(lowest);
  } else {
    return V::fma(polynomial<V>(x, rest...), x, V::splat(lowest));
  }
}

/// 2^x for x <= 0. Results that would be subnormal are zero, because those are slow to multiply.
template <class V>
TILEWRIGHT_INLINE typename V::F power_of_two(typename V::F x) {
  using F = typename V::F;
  constexpr float rounder = 0x1.8p23F + 127;  // adding it leaves round(x) + 127 in the low bits
  const F bounded = V::max(V::splat(-127), x);
  const F rounded = bounded + rounder;
  const F power = polynomial<V>(bounded - (rounded - rounder), 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F,
                                0.00967152061F, 0.00132647498F);
  return power * as<F>(as<typename V::U>(rounded) << 23);
}

template <class V>
TILEWRIGHT_INLINE typename V::F negative_magnitude(typename V::F x) {
  return as<typename V::F>(as<typename V::U>(x) | 0x80000000U);
}

template <class V>
TILEWRIGHT_INLINE typename V::F silu(typename V::F x) {
  constexpr float log2_e = 1.44269504F;
  const auto small = power_of_two<V>(negative_magnitude<V>(x) * log2_e);
  return (x < 0 ? x * small : x) / (small + 1);
}

/// The logarithm of the normal distribution's tail is close to a polynomial.
template <class V>
TILEWRIGHT_INLINE typename V::F gelu(typename V::F x) {
  const auto left = V::max(V::splat(-16), negative_magnitude<V>(x));
  const auto tail =
      power_of_two<V>(polynomial<V>(left, -1.0F, 1.15111463F, -0.459111552F, 0.0528114161F, 0.007524422F,
                                    0.000480304736F, -5.12064149e-05F, -1.27489923e-05F, -7.60758319e-07F));
  return x * (x < 0 ? tail : 1 - tail);
}

template <class V>
TILEWRIGHT_INLINE typename V::F activated(typename V::F x, const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::relu:
      return V::max(V::splat(0), x);
    case Activation::Kind::leaky_relu:
      return x < 0 ? x * activation.slope : x;
    case Activation::Kind::silu:
      return silu<V>(x);
    case Activation::Kind::gelu:
      return gelu<V>(x);
    default:
      return x;
  }
}

}  // namespace
}  // namespace tilewright::detail
