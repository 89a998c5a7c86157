// Reading and writing elements whose type is known only when the kernel runs. All threads take the same branch.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/integers.h"
#include "primitives.h"

namespace tilewright::detail::gpu {

inline constexpr int warp_size = 32;

/// The most that one access moves.
inline constexpr int vector_bytes = 16;

/// Elements that move together.
template <class T, int count>
struct alignas(sizeof(T) * count < vector_bytes ? sizeof(T) * count : vector_bytes) Pack {
  T at[count];
};

template <int count>
using Floats = Pack<float, count>;
template <int count>
using Words = Pack<std::uint32_t, count>;

constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

TILEWRIGHT_ANYWHERE bool is_aligned(const std::byte* address, int bytes) {
  return (reinterpret_cast<std::uintptr_t>(address) & static_cast<unsigned>(bytes - 1)) == 0;
}

/// Of a float type.
constexpr int float_size(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

TILEWRIGHT_DEVICE float widen(DType dtype, std::uint16_t bits) {
  return dtype == DType::f16 ? from_f16(bits) : from_bits(std::uint32_t{bits} << 16);
}

/// Value 0 or 1 of a word that holds two.
TILEWRIGHT_DEVICE float widen(DType dtype, std::uint32_t pair, int which) {
  return widen(dtype, static_cast<std::uint16_t>(pair >> 16 * which));
}

TILEWRIGHT_DEVICE std::uint32_t narrow(DType dtype, float first, float second) {
  return dtype == DType::f16 ? to_f16_pair(first, second) : to_bf16_pair(first, second);
}

/// Of a float type.
TILEWRIGHT_DEVICE float load_float(const std::byte* data, DType dtype, Index offset) {
  return dtype == DType::f32 ? load<float>(data + 4 * offset) : widen(dtype, load<std::uint16_t>(data + 2 * offset));
}

/// The same for several. The type is tested once, so that all the loads are in flight together.
template <int count>
TILEWRIGHT_DEVICE Floats<count> gather(const std::byte* data, DType dtype, const std::array<Index, count>& offsets) {
  Floats<count> values;
  if (dtype == DType::f32) {
    TILEWRIGHT_UNROLL
    for (int i = 0; i < count; ++i) values.at[i] = load<float>(data + 4 * offsets[i]);
  } else {
    TILEWRIGHT_UNROLL
    for (int i = 0; i < count; ++i) values.at[i] = widen(dtype, load<std::uint16_t>(data + 2 * offsets[i]));
  }
  return values;
}

/// A float, or the scale in a scale word.
TILEWRIGHT_DEVICE float load_scale(const std::byte* data, DType dtype, Index offset) {
  if (is_float(dtype)) return load_float(data, dtype, offset);
  return from_bits(load<std::uint32_t>(data + 8 * offset) & 0xFFFFE000);
}

/// To a float type or int8.
TILEWRIGHT_DEVICE void store_float(std::byte* data, DType dtype, Index offset, float value) {
  if (dtype == DType::f32) return store(data + 4 * offset, value);
  if (dtype == DType::i8) return store(data + offset, static_cast<std::uint8_t>(to_int8_quad(value, 0, 0, 0)));
  store(data + 2 * offset, static_cast<std::uint16_t>(narrow(dtype, value, 0)));
}

/// With wrap-around.
TILEWRIGHT_DEVICE int add_integers(int a, int b) {
  return static_cast<int>(static_cast<unsigned>(a) + static_cast<unsigned>(b));
}

/// Neighbouring floats at an address that is aligned for them all, or to vector_bytes.
template <int count>
TILEWRIGHT_DEVICE Floats<count> load_floats(const std::byte* start, DType dtype) {
  if (dtype == DType::f32) return load<Floats<count>>(start);
  const auto pairs = load<Words<count / 2>>(start);
  Floats<count> values;
  TILEWRIGHT_UNROLL
  for (int i = 0; i < count; ++i) values.at[i] = widen(dtype, pairs.at[i / 2], i % 2);
  return values;
}

template <int count>
TILEWRIGHT_DEVICE void store_floats(std::byte* start, DType dtype, const Floats<count>& values) {
  if (dtype == DType::f32) return store(start, values);
  Words<count / 2> pairs;
  TILEWRIGHT_UNROLL
  for (int i = 0; i < count; i += 2) pairs.at[i / 2] = narrow(dtype, values.at[i], values.at[i + 1]);
  store(start, pairs);
}

/// Evenly spaced floats, which move together where they are neighbours and aligned.
struct Line {
  /// Those from `first` on. Any past the end are 0.
  template <int count>
  [[nodiscard]] TILEWRIGHT_DEVICE Floats<count> read(Index first) const {
    Floats<count> values{};
    if (first >= length) return values;
    const std::byte* start = data + first * stride * float_size(dtype);
    if (is_packed(start, first, count)) return load_floats<count>(start, dtype);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < count; ++i) values.at[i] = first + i < length ? load_float(start, dtype, i * stride) : 0;
    return values;
  }

  /// Any past the end are dropped.
  template <int count>
  TILEWRIGHT_DEVICE void write(Index first, const Floats<count>& values) const {
    if (first >= length) return;
    std::byte* start = data + first * stride * float_size(dtype);
    if (is_packed(start, first, count)) return store_floats(start, dtype, values);
    TILEWRIGHT_UNROLL
    for (int i = 0; i < count; ++i) {
      if (first + i < length) store_float(start, dtype, i * stride, values.at[i]);
    }
  }

  [[nodiscard]] TILEWRIGHT_DEVICE float at(Index index) const { return load_float(data, dtype, index * stride); }

  /// at() in two steps, so that the loads of several lines can be in flight together.
  [[nodiscard]] TILEWRIGHT_DEVICE std::uint32_t bits_at(Index index) const {
    return dtype == DType::f32 ? load<std::uint32_t>(data + 4 * index * stride)
                               : load<std::uint16_t>(data + 2 * index * stride);
  }
  [[nodiscard]] TILEWRIGHT_DEVICE float value_of(std::uint32_t bits) const {
    return dtype == DType::f32 ? from_bits(bits) : widen(dtype, bits, 0);
  }

  /// The line that starts `offset` elements further on.
  [[nodiscard]] TILEWRIGHT_DEVICE Line moved(Index offset) const {
    return {data + offset * float_size(dtype), dtype, stride, length};
  }

  [[nodiscard]] TILEWRIGHT_DEVICE bool is_packed(const std::byte* start, Index first, int count) const {
    return stride == 1 && first + count <= length &&
           is_aligned(start, static_cast<int>(lesser(Index{count} * float_size(dtype), vector_bytes)));
  }

  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Index stride = 0;
  Index length = 0;
};

}  // namespace tilewright::detail::gpu
