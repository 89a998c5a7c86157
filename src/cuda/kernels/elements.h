// Reading and writing elements whose type is known only when the kernel runs. All threads take the same branch.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/integers.h"
#include "primitives.h"

namespace tilewright::detail::gpu {

inline constexpr int warp_size = 32;

/// Elements that move in one access.
template <class T, int count>
struct alignas(sizeof(T) * count) Pack {
  T at[count];
};

using Floats = Pack<float, 4>;
using Halves = Pack<std::uint16_t, 4>;

constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

TILEWRIGHT_DEVICE bool is_aligned(const std::byte* address, int bytes) {
  return (reinterpret_cast<std::uintptr_t>(address) & static_cast<unsigned>(bytes - 1)) == 0;
}

TILEWRIGHT_DEVICE float widen(DType dtype, std::uint16_t bits) {
  return dtype == DType::f16 ? from_f16(bits) : from_bits(std::uint32_t{bits} << 16);
}

TILEWRIGHT_DEVICE std::uint16_t narrow(DType dtype, float value) {
  return dtype == DType::f16 ? to_f16(value) : to_bf16(value);
}

/// To nearest even, saturating. NaN becomes 0.
TILEWRIGHT_DEVICE std::int8_t to_int8(float value) {
  return static_cast<std::int8_t>(std::isnan(value) ? 0 : rintf(fminf(fmaxf(value, -128), 127)));
}

/// Of a float type.
TILEWRIGHT_DEVICE float load_float(const std::byte* data, DType dtype, Index offset) {
  return dtype == DType::f32 ? load<float>(data + 4 * offset) : widen(dtype, load<std::uint16_t>(data + 2 * offset));
}

/// A float, or the scale in a scale word.
TILEWRIGHT_DEVICE float load_scale(const std::byte* data, DType dtype, Index offset) {
  if (is_float(dtype)) return load_float(data, dtype, offset);
  return from_bits(load<std::uint32_t>(data + 8 * offset) & 0xFFFFE000);
}

/// To a float type or int8.
TILEWRIGHT_DEVICE void store_float(std::byte* data, DType dtype, Index offset, float value) {
  if (dtype == DType::f32) return store(data + 4 * offset, value);
  if (dtype == DType::i8) return store(data + offset, to_int8(value));
  store(data + 2 * offset, narrow(dtype, value));
}

/// With wrap-around.
TILEWRIGHT_DEVICE int add_integers(int a, int b) {
  return static_cast<int>(static_cast<unsigned>(a) + static_cast<unsigned>(b));
}

/// Evenly spaced floats, which move four at a time where they are neighbours and aligned.
struct Line {
  /// The four from `first` on. Those past the end are 0.
  [[nodiscard]] TILEWRIGHT_DEVICE Floats read(Index first) const {
    Floats values{};
    if (first >= length) return values;
    const std::byte* start = data + first * stride * element_size();
    if (!is_packed(start, first)) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4; ++i) values.at[i] = first + i < length ? load_float(start, dtype, i * stride) : 0;
    } else if (dtype == DType::f32) {
      values = load<Floats>(start);
    } else {
      const auto halves = load<Halves>(start);
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4; ++i) values.at[i] = widen(dtype, halves.at[i]);
    }
    return values;
  }

  /// Those past the end are dropped.
  TILEWRIGHT_DEVICE void write(Index first, const Floats& values) const {
    if (first >= length) return;
    std::byte* start = data + first * stride * element_size();
    if (!is_packed(start, first)) {
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (first + i < length) store_float(start, dtype, i * stride, values.at[i]);
      }
    } else if (dtype == DType::f32) {
      store(start, values);
    } else {
      Halves halves;
      TILEWRIGHT_UNROLL
      for (int i = 0; i < 4; ++i) halves.at[i] = narrow(dtype, values.at[i]);
      store(start, halves);
    }
  }

  /// The line that starts `offset` elements further on.
  [[nodiscard]] TILEWRIGHT_DEVICE Line moved(Index offset) const {
    return {data + offset * element_size(), dtype, stride, length};
  }

  [[nodiscard]] TILEWRIGHT_DEVICE int element_size() const { return dtype == DType::f32 ? 4 : 2; }
  [[nodiscard]] TILEWRIGHT_DEVICE bool is_packed(const std::byte* start, Index first) const {
    return stride == 1 && first + 4 <= length && is_aligned(start, 4 * element_size());
  }

  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Index stride = 0;
  Index length = 0;
};

}  // namespace tilewright::detail::gpu
