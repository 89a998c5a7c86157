// Four lanes in the compiler's own vector types, which it maps to whatever the target's baseline has.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

struct Portable {
  using F [[gnu::vector_size(16)]] = float;
  using I [[gnu::vector_size(16)]] = std::int32_t;
  using U [[gnu::vector_size(16)]] = std::uint32_t;
  using Part = Index;

  static constexpr int lanes = 4;
  static constexpr bool has_masks = false;
  static constexpr int max_vectors = 2;
  static constexpr int max_rows(int /*vectors*/) { return 4; }
  static constexpr int prefetched_steps = 0;
  static constexpr int unrolled_steps = 1;

  template <int bytes>
  using Element =
      std::conditional_t<bytes == 4, std::uint32_t, std::conditional_t<bytes == 2, std::uint16_t, std::uint8_t>>;

  TILEWRIGHT_INLINE static Part part(Index count) { return count; }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, All) {
    Element<bytes> elements[lanes];
    std::memcpy(elements, from, sizeof(elements));
    if constexpr (bytes == 4) return __builtin_bit_cast(I, elements);
    return as<I>(U{elements[0], elements[1], elements[2], elements[3]});
  }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, Part count) {
    return staged_load(from, count * bytes, [](const void* staged) { return load<bytes>(staged, All{}); });
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, All) {
    Element<bytes> elements[lanes];
    for (int lane = 0; lane < lanes; ++lane) elements[lane] = static_cast<Element<bytes>>(value[lane]);
    std::memcpy(to, bytes == 4 ? static_cast<const void*>(&value) : elements, sizeof(elements));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, Part count) {
    staged_store(to, count * bytes, [&](void* staged) { store<bytes>(staged, value, All{}); });
  }

  TILEWRIGHT_INLINE static void end_streams() {}
  TILEWRIGHT_INLINE static void stream(void* to, I value) { store<4>(to, value, All{}); }

  TILEWRIGHT_INLINE static F load_f16(const void* from, auto which) {
    const I bits = load<2>(from, which);
    F value{};
    for (int lane = 0; lane < lanes; ++lane) value[lane] = f16_to_float(static_cast<std::uint16_t>(bits[lane]));
    return value;
  }

  TILEWRIGHT_INLINE static void store_f16(void* to, F value, auto which) {
    I bits{};
    for (int lane = 0; lane < lanes; ++lane) bits[lane] = float_to_f16(value[lane]);
    store<2>(to, bits, which);
  }

  TILEWRIGHT_INLINE static F splat(float value) { return F{value, value, value, value}; }
  TILEWRIGHT_INLINE static F fma(F a, F b, F c) { return a * b + c; }
  TILEWRIGHT_INLINE static F min(F a, F b) { return a < b ? a : b; }
  TILEWRIGHT_INLINE static F max(F a, F b) { return a > b ? a : b; }
  TILEWRIGHT_INLINE static F sqrt(F value) {
    for (int lane = 0; lane < lanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
    return value;
  }
  TILEWRIGHT_INLINE static float sum(F value) { return (value[0] + value[2]) + (value[1] + value[3]); }

  /// Both sides hold int8 values, so each product fits in 16 bits.
  TILEWRIGHT_INLINE static U dot_i16(U sums, I a, I b) {
    using Halves [[gnu::vector_size(16)]] = std::int16_t;
    const auto products = as<U>(as<Halves>(a) * as<Halves>(b));
    return sums + as<U>((as<I>(products << 16) >> 16) + (as<I>(products) >> 16));
  }

  TILEWRIGHT_INLINE static void hide(auto& value) {
#if defined(__x86_64__)
    asm volatile("" : "+x"(value));
#elif defined(__aarch64__)
    asm volatile("" : "+w"(value));
#else
    asm volatile("" : "+m"(value));
#endif
  }

  TILEWRIGHT_INLINE static void transpose(I (&rows)[lanes]) {
    const I given[lanes] = {rows[0], rows[1], rows[2], rows[3]};
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; ++i) rows[i] = I{given[0][i], given[1][i], given[2][i], given[3][i]};
  }
};

}  // namespace
}  // namespace tilewright::detail
