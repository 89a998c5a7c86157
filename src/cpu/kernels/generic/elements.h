// How each element type moves between memory and 32-bit lanes.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

/// Elements taken as bits.
template <class V, class T>
struct Bits {
  using Stored = T;
  TILEWRIGHT_INLINE static auto load(const T* from, auto which) { return V::template load<sizeof(T)>(from, which); }
  TILEWRIGHT_INLINE static void store(T* to, typename V::I lanes, auto which) {
    V::template store<sizeof(T)>(to, lanes, which);
  }
};

template <class V>
using Int32 = Bits<V, std::int32_t>;

template <class V>
struct Int8 {
  using Stored = std::int8_t;
  TILEWRIGHT_INLINE static auto load(const Stored* from, auto which) {
    return (V::template load<1>(from, which) ^ 0x80) - 0x80;
  }
};

/// int8 values stored with 128 added.
template <class V>
struct RaisedInt8 {
  using Stored = std::uint8_t;
  TILEWRIGHT_INLINE static void store(Stored* to, typename V::I lanes, auto which) {
    V::template store<1>(to, lanes ^ 0x80, which);
  }
};

template <class V>
struct Float32 {
  using Stored = float;
  TILEWRIGHT_INLINE static auto load(const float* from, auto which) {
    return as<typename V::F>(V::template load<4>(from, which));
  }
  TILEWRIGHT_INLINE static void store(float* to, typename V::F lanes, auto which) {
    V::template store<4>(to, as<typename V::I>(lanes), which);
  }
};

template <class V>
struct Float16 {
  using Stored = std::uint16_t;
  TILEWRIGHT_INLINE static auto load(const Stored* from, auto which) { return V::load_f16(from, which); }
  TILEWRIGHT_INLINE static void store(Stored* to, typename V::F lanes, auto which) { V::store_f16(to, lanes, which); }
};

template <class V>
struct BFloat16 {
  using Stored = std::uint16_t;
  TILEWRIGHT_INLINE static auto load(const Stored* from, auto which) {
    return as<typename V::F>(as<typename V::U>(V::template load<2>(from, which)) << 16);
  }
  TILEWRIGHT_INLINE static void store(Stored* to, typename V::F lanes, auto which) {
    const auto bits = as<typename V::U>(lanes);
    // NOLINTNEXTLINE(misc-redundant-expression): false for NaN, which rounding could turn into infinity
    const auto rounded = lanes == lanes ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000;
    V::template store<2>(to, as<typename V::I>(rounded >> 16), which);
  }
};

/// Floats rounded to nearest even, saturated to int8 and stored as a Multiplier's left_type. NaN becomes -128.
template <class V, class T>
struct LeftInteger {
  using Stored = T;
  TILEWRIGHT_INLINE static void store(T* to, typename V::F lanes, auto which) {
    // Floats next to 1.5 * 2^23 are whole numbers, so adding it rounds, and leaves the integer in the low bits.
    constexpr float rounder = 0x1.8p23F + (std::is_signed_v<T> ? 0 : 128);
    const auto clamped = V::min(V::max(lanes, V::splat(-128)), V::splat(127));
    V::template store<sizeof(T)>(to, as<typename V::I>(clamped + rounder), which);
  }
};

/// The same as int8, where NaN becomes 0.
template <class V>
struct QuantizedInt8 {
  using Stored = std::int8_t;
  TILEWRIGHT_INLINE static void store(Stored* to, typename V::F lanes, auto which) {
    LeftInteger<V, Stored>::store(to, lanes == lanes ? lanes : 0, which);  // NOLINT(misc-redundant-expression)
  }
};

}  // namespace
}  // namespace tilewright::detail
