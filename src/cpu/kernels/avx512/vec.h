#pragma once

// GCC 12 warns about the deliberately undefined vectors in its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "cpu/kernels/avx2/vec.h"
#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

/// Vectors of 32 bytes, with masks for 4-byte elements.
struct Avx512Half : Avx2 {
  static constexpr bool has_masks = true;
  static constexpr int max_vectors = 1;

  struct Part {
    __mmask8 mask;
  };
  TILEWRIGHT_INLINE static Part part(Index count) { return {static_cast<__mmask8>((1U << count) - 1)}; }

  using Avx2::load;
  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, Part which) {
    static_assert(bytes == 4);
    return as<I>(_mm256_maskz_loadu_epi32(which.mask, from));
  }

  using Avx2::store;
  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, Part which) {
    static_assert(bytes == 4);
    _mm256_mask_storeu_epi32(to, which.mask, as<__m256i>(value));
  }
};

struct Avx512 {
  using Half = Avx512Half;
  using F [[gnu::vector_size(64)]] = float;
  using I [[gnu::vector_size(64)]] = std::int32_t;
  using U [[gnu::vector_size(64)]] = std::uint32_t;
  using Part = __mmask16;

  static constexpr int lanes = 16;
  static constexpr bool has_masks = true;
  static constexpr int max_vectors = 4;
  static constexpr int max_rows(int vectors) { return vectors == 4 ? 6 : (vectors == 3 ? 8 : 10); }
  static constexpr int prefetched_steps = 4;
  static constexpr int unrolled_steps = 1;

  TILEWRIGHT_INLINE static Part part(Index count) { return static_cast<Part>((1U << count) - 1); }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, All) {
    if constexpr (bytes == 4) return as<I>(_mm512_loadu_si512(from));
    if constexpr (bytes == 2) return as<I>(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(from)));
    if constexpr (bytes == 1) return as<I>(_mm512_cvtepu8_epi32(_mm_loadu_epi8(from)));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, Part which) {
    if constexpr (bytes == 4) return as<I>(_mm512_maskz_loadu_epi32(which, from));
    if constexpr (bytes == 2) return as<I>(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(which, from)));
    if constexpr (bytes == 1) return as<I>(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(which, from)));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, All) {
    if constexpr (bytes == 4) _mm512_storeu_si512(to, as<__m512i>(value));
    if constexpr (bytes == 2) _mm256_storeu_epi16(to, _mm512_cvtepi32_epi16(as<__m512i>(value)));
    if constexpr (bytes == 1) _mm_storeu_epi8(to, _mm512_cvtepi32_epi8(as<__m512i>(value)));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, Part which) {
    if constexpr (bytes == 4) _mm512_mask_storeu_epi32(to, which, as<__m512i>(value));
    if constexpr (bytes == 2) _mm256_mask_storeu_epi16(to, which, _mm512_cvtepi32_epi16(as<__m512i>(value)));
    if constexpr (bytes == 1) _mm_mask_storeu_epi8(to, which, _mm512_cvtepi32_epi8(as<__m512i>(value)));
  }

  TILEWRIGHT_INLINE static void end_streams() { _mm_sfence(); }
  TILEWRIGHT_INLINE static void stream(void* to, I value) {
    _mm512_stream_si512(static_cast<__m512i*>(to), as<__m512i>(value));
  }

  TILEWRIGHT_INLINE static F load_f16(const void* from, All) { return _mm512_cvtph_ps(_mm256_loadu_epi16(from)); }
  TILEWRIGHT_INLINE static F load_f16(const void* from, Part which) {
    return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(which, from));
  }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, All) { _mm256_storeu_epi16(to, to_f16(value)); }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, Part which) {
    _mm256_mask_storeu_epi16(to, which, to_f16(value));
  }

  TILEWRIGHT_INLINE static F splat(float value) { return _mm512_set1_ps(value); }
  TILEWRIGHT_INLINE static F fma(F a, F b, F c) { return _mm512_fmadd_ps(a, b, c); }
  TILEWRIGHT_INLINE static F min(F a, F b) { return _mm512_min_ps(a, b); }
  TILEWRIGHT_INLINE static F max(F a, F b) { return _mm512_max_ps(a, b); }
  TILEWRIGHT_INLINE static F sqrt(F value) { return _mm512_sqrt_ps(value); }
  TILEWRIGHT_INLINE static float sum(F value) { return _mm512_reduce_add_ps(value); }

  TILEWRIGHT_INLINE static I dot_bytes(I a, I b) { return as<I>(_mm512_maddubs_epi16(as<__m512i>(a), as<__m512i>(b))); }

  TILEWRIGHT_INLINE static U dot_i16(U sums, I a, I b) {
    sums += as<U>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
    hide(sums);  // or GCC does all the multiplies first and runs out of registers
    return sums;
  }

  /// Keeps a value in a register and hides it from the optimiser.
  TILEWRIGHT_INLINE static void hide(auto& value) { asm volatile("" : "+v"(value)); }

  TILEWRIGHT_INLINE static void transpose(I (&rows)[lanes]) {
    __m512i a[lanes];
    __m512i b[lanes];
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; i += 2) {
      a[i] = _mm512_unpacklo_epi32(as<__m512i>(rows[i]), as<__m512i>(rows[i + 1]));
      a[i + 1] = _mm512_unpackhi_epi32(as<__m512i>(rows[i]), as<__m512i>(rows[i + 1]));
    }
    TILEWRIGHT_UNROLL
    for (int i = 0; i < lanes; i += 4) {
      b[i] = _mm512_unpacklo_epi64(a[i], a[i + 2]);
      b[i + 1] = _mm512_unpackhi_epi64(a[i], a[i + 2]);
      b[i + 2] = _mm512_unpacklo_epi64(a[i + 1], a[i + 3]);
      b[i + 3] = _mm512_unpackhi_epi64(a[i + 1], a[i + 3]);
    }
    // What is left is to transpose quarters of vectors, four vectors at a time.
    TILEWRIGHT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const __m512i even_top = _mm512_shuffle_i32x4(b[i], b[i + 4], 0x88);
      const __m512i odd_top = _mm512_shuffle_i32x4(b[i], b[i + 4], 0xDD);
      const __m512i even_bottom = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0x88);
      const __m512i odd_bottom = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0xDD);
      rows[i] = as<I>(_mm512_shuffle_i32x4(even_top, even_bottom, 0x88));
      rows[i + 4] = as<I>(_mm512_shuffle_i32x4(odd_top, odd_bottom, 0x88));
      rows[i + 8] = as<I>(_mm512_shuffle_i32x4(even_top, even_bottom, 0xDD));
      rows[i + 12] = as<I>(_mm512_shuffle_i32x4(odd_top, odd_bottom, 0xDD));
    }
  }

 private:
  TILEWRIGHT_INLINE static __m256i to_f16(F value) {
    return _mm512_maskz_cvtps_ph(0xFFFF, value, _MM_FROUND_TO_NEAREST_INT);
  }
};

}  // namespace
}  // namespace tilewright::detail
