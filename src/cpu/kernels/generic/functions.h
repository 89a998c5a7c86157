// Functions of floats, accurate to a few units in the last place of a result near 1. NaN stays NaN.
//
// Each works on n vectors in place and takes every step on all of them, because one vector's chain of dependent
// instructions is longer than a core can look past.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

template <int n, class Visit>
TILEWRIGHT_INLINE void each_of(const Visit& visit) {
  TILEWRIGHT_UNROLL
  for (int index = 0; index < n; ++index) visit(index);
}

/// The coefficients start with the constant one.
template <class V, int n, class... Rest>
TILEWRIGHT_INLINE void polynomial(const typename V::F (&x)[n], typename V::F (&y)[n], float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    each_of<n>([&](int i) TILEWRIGHT_LAMBDA { y[i] = V::splat(lowest); });
  } else {
    polynomial<V>(x, y, rest...);
    each_of<n>([&](int i) TILEWRIGHT_LAMBDA { y[i] = V::fma(y[i], x[i], V::splat(lowest)); });
  }
}

/// 2^x for x <= 0. Results that would be subnormal are zero, because those are slow to multiply.
template <class V, int n>
TILEWRIGHT_INLINE void power_of_two(typename V::F (&x)[n]) {
  using F = typename V::F;
  constexpr float rounder = 0x1.8p23F + 127;  // adding it leaves round(x) + 127 in the low bits
  F rounded[n];
  F fraction[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = V::max(V::splat(-127), x[i]); });
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { rounded[i] = x[i] + rounder; });
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { fraction[i] = x[i] - (rounded[i] - rounder); });
  polynomial<V>(fraction, x, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.00967152061F, 0.00132647498F);
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] *= as<F>(as<typename V::U>(rounded[i]) << 23); });
}

inline constexpr float log2_e = 1.44269504F;

template <class V>
TILEWRIGHT_INLINE typename V::F negative_magnitude(typename V::F x) {
  return as<typename V::F>(as<typename V::U>(x) | 0x80000000U);
}

template <class V, int n>
TILEWRIGHT_INLINE void silu(typename V::F (&x)[n]) {
  typename V::F small[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { small[i] = negative_magnitude<V>(x[i]) * log2_e; });
  power_of_two<V>(small);
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = (x[i] < 0 ? x[i] * small[i] : x[i]) / (small[i] + 1); });
}

/// The logarithm of the normal distribution's tail is close to a polynomial.
template <class V, int n>
TILEWRIGHT_INLINE void gelu(typename V::F (&x)[n]) {
  typename V::F left[n];
  typename V::F tail[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { left[i] = V::max(V::splat(-16), negative_magnitude<V>(x[i])); });
  polynomial<V>(left, tail, -1.0F, 1.15111463F, -0.459111552F, 0.0528114161F, 0.007524422F, 0.000480304736F,
                -5.12064149e-05F, -1.27489923e-05F, -7.60758319e-07F);
  power_of_two<V>(tail);
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] *= x[i] < 0 ? tail[i] : 1 - tail[i]; });
}

/// For results that are then rounded to 8 bits: within 2e-6, in half the instructions. The eighth root of the tail is
/// close to a polynomial too.
template <class V, int n>
TILEWRIGHT_INLINE void coarse_gelu(typename V::F (&x)[n]) {
  typename V::F left[n];
  typename V::F tail[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { left[i] = V::max(V::splat(-5), negative_magnitude<V>(x[i])); });
  polynomial<V>(left, tail, 0.917004526F, 0.0914958343F, -0.0317140073F, 0.00111343246F, 0.00194128545F,
                0.000191131665F);
  each_of<3 * n>([&](int i) TILEWRIGHT_LAMBDA { tail[i % n] *= tail[i % n]; });
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = V::fma(left[i], tail[i], V::max(V::splat(0), x[i])); });
}

template <class V, int n>
TILEWRIGHT_INLINE void sigmoid(typename V::F (&x)[n]) {
  typename V::F small[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { small[i] = negative_magnitude<V>(x[i]) * log2_e; });
  power_of_two<V>(small);
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = (x[i] < 0 ? small[i] : V::splat(1)) / (small[i] + 1); });
}

/// exp(x) - 1 cancels near zero, so its Taylor series serves there.
template <class V, int n>
TILEWRIGHT_INLINE void elu(typename V::F (&x)[n], float alpha) {
  typename V::F power[n];
  typename V::F series[n];
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { power[i] = negative_magnitude<V>(x[i]) * log2_e; });
  power_of_two<V>(power);
  polynomial<V>(x, series, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320);
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { series[i] = x[i] < -0.5F ? power[i] - 1 : x[i] * series[i]; });
  each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = x[i] < 0 ? series[i] * alpha : x[i]; });
}

template <class V>
TILEWRIGHT_INLINE typename V::F relu6(typename V::F x) {
  return V::min(V::splat(6), V::max(V::splat(0), x));
}

template <class V, int n>
TILEWRIGHT_INLINE void activate(typename V::F (&x)[n], const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::none:
      return;
    case Activation::Kind::relu:
      return each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = V::max(V::splat(0), x[i]); });
    case Activation::Kind::leaky_relu:
      return each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = x[i] < 0 ? x[i] * activation.slope : x[i]; });
    case Activation::Kind::silu:
      return silu<V>(x);
    case Activation::Kind::gelu:
      return gelu<V>(x);
    case Activation::Kind::sigmoid:
      return sigmoid<V>(x);
    case Activation::Kind::elu:
      return elu<V>(x, activation.slope);
    case Activation::Kind::relu6:
      return each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = relu6<V>(x[i]); });
    case Activation::Kind::hardsigmoid:
      return each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] = relu6<V>(x[i] + 3) * (1.0F / 6); });
    case Activation::Kind::hardswish:
      return each_of<n>([&](int i) TILEWRIGHT_LAMBDA { x[i] *= relu6<V>(x[i] + 3) * (1.0F / 6); });
  }
}

}  // namespace
}  // namespace tilewright::detail
