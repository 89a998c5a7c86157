#pragma once

#include <immintrin.h>

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

struct Avx2 {
  using F [[gnu::vector_size(32)]] = float;
  using I [[gnu::vector_size(32)]] = std::int32_t;
  using U [[gnu::vector_size(32)]] = std::uint32_t;
  using Part = Index;

  static constexpr int lanes = 8;
  static constexpr bool has_masks = false;
  static constexpr int max_vectors = 2;
  static constexpr int max_rows(int vectors) { return vectors == 2 ? 6 : 8; }
  static constexpr int prefetched_steps = 0;
  static constexpr int unrolled_steps = 4;

  TILEWRIGHT_INLINE static Part part(Index count) { return count; }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, All) {
    if constexpr (bytes == 4) return as<I>(_mm256_loadu_si256(static_cast<const __m256i_u*>(from)));
    if constexpr (bytes == 2) return as<I>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i_u*>(from))));
    if constexpr (bytes == 1) return as<I>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, Part count) {
    if constexpr (bytes == 4) return as<I>(_mm256_maskload_epi32(static_cast<const int*>(from), mask(count)));
    return staged_load(from, count * bytes, [](const void* staged) { return load<bytes>(staged, All{}); });
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, All) {
    if constexpr (bytes == 4) {
      _mm256_storeu_si256(static_cast<__m256i_u*>(to), as<__m256i>(value));
    } else {
      const auto low = as<__m256i>(value & (bytes == 2 ? 0xFFFF : 0xFF));
      const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
      if constexpr (bytes == 2) _mm_storeu_si128(static_cast<__m128i_u*>(to), halves);
      if constexpr (bytes == 1) _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
    }
  }

  /// Stores are staged even for 4-byte elements, because the masked store is very slow on AMD.
  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, Part count) {
    staged_store(to, count * bytes, [&](void* staged) { store<bytes>(staged, value, All{}); });
  }

  TILEWRIGHT_INLINE static void end_streams() { _mm_sfence(); }
  TILEWRIGHT_INLINE static void stream(void* to, I value) {
    _mm256_stream_si256(static_cast<__m256i*>(to), as<__m256i>(value));
  }

  TILEWRIGHT_INLINE static F load_f16(const void* from, All) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i_u*>(from)));
  }
  TILEWRIGHT_INLINE static F load_f16(const void* from, Part count) {
    return staged_load(from, count * 2, [](const void* staged) { return load_f16(staged, All{}); });
  }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, All) {
    _mm_storeu_si128(static_cast<__m128i_u*>(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, Part count) {
    staged_store(to, count * 2, [&](void* staged) { store_f16(staged, value, All{}); });
  }

  TILEWRIGHT_INLINE static F splat(float value) { return _mm256_set1_ps(value); }
  TILEWRIGHT_INLINE static F fma(F a, F b, F c) { return _mm256_fmadd_ps(a, b, c); }
  /// Left to itself, GCC reorders an unrolled tile's multiplies and moves its sums about, until it runs out of
  /// registers.
  TILEWRIGHT_INLINE static F fma_in_place(F a, F b, F sum) {
    asm volatile("vfmadd231ps %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
  TILEWRIGHT_INLINE static F min(F a, F b) { return _mm256_min_ps(a, b); }
  TILEWRIGHT_INLINE static F max(F a, F b) { return _mm256_max_ps(a, b); }
  TILEWRIGHT_INLINE static F sqrt(F value) { return _mm256_sqrt_ps(value); }
  TILEWRIGHT_INLINE static float sum(F value) {
    __m128 half = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
  }

  TILEWRIGHT_INLINE static I dot_bytes(I a, I b) { return as<I>(_mm256_maddubs_epi16(as<__m256i>(a), as<__m256i>(b))); }

  TILEWRIGHT_INLINE static U dot_i16(U sums, I a, I b) {
    // As in fma_in_place().
    asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b))));
    return sums;
  }

  TILEWRIGHT_INLINE static void hide(auto& value) { asm volatile("" : "+x"(value)); }

  TILEWRIGHT_INLINE static void transpose(I (&rows)[lanes]) {
    __m256i quads[lanes];
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; i += 4) {
      const __m256i low_top = _mm256_unpacklo_epi32(as<__m256i>(rows[i]), as<__m256i>(rows[i + 1]));
      const __m256i high_top = _mm256_unpackhi_epi32(as<__m256i>(rows[i]), as<__m256i>(rows[i + 1]));
      const __m256i low_bottom = _mm256_unpacklo_epi32(as<__m256i>(rows[i + 2]), as<__m256i>(rows[i + 3]));
      const __m256i high_bottom = _mm256_unpackhi_epi32(as<__m256i>(rows[i + 2]), as<__m256i>(rows[i + 3]));
      quads[i] = _mm256_unpacklo_epi64(low_top, low_bottom);
      quads[i + 1] = _mm256_unpackhi_epi64(low_top, low_bottom);
      quads[i + 2] = _mm256_unpacklo_epi64(high_top, high_bottom);
      quads[i + 3] = _mm256_unpackhi_epi64(high_top, high_bottom);
    }
    TILEWRIGHT_UNROLL
    for (int i = 0; i < 4; ++i) {
      rows[i] = as<I>(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20));
      rows[i + 4] = as<I>(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31));
    }
  }

  TILEWRIGHT_INLINE static I load_halves(const void* low, const void* high) {
    return as<I>(_mm256_loadu2_m128i(static_cast<const __m128i_u*>(high), static_cast<const __m128i_u*>(low)));
  }
  TILEWRIGHT_INLINE static void store_halves(void* low, void* high, I value) {
    _mm256_storeu2_m128i(static_cast<__m128i_u*>(high), static_cast<__m128i_u*>(low), as<__m256i>(value));
  }
  template <int size, bool high>
  TILEWRIGHT_INLINE static I zip(I first, I second) {
    const auto a = as<__m256i>(first);
    const auto b = as<__m256i>(second);
    if constexpr (size == 4) return as<I>(high ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b));
    if constexpr (size == 2) return as<I>(high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b));
    if constexpr (size == 1) return as<I>(high ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b));
  }

 private:
  TILEWRIGHT_INLINE static __m256i mask(Part count) {
    return as<__m256i>(I{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<std::int32_t>(count));
  }
};

}  // namespace
}  // namespace tilewright::detail
