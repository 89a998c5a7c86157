#pragma once

#include <arm_neon.h>

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

struct Neon {
  using F [[gnu::vector_size(16)]] = float;
  using I [[gnu::vector_size(16)]] = std::int32_t;
  using U [[gnu::vector_size(16)]] = std::uint32_t;
  using Part = Index;

  static constexpr int lanes = 4;
  static constexpr bool has_masks = false;
  static constexpr int max_vectors = 4;
  static constexpr int max_rows(int vectors) { return vectors == 4 ? 5 : (vectors == 3 ? 6 : 8); }
  static constexpr int prefetched_steps = 0;
  static constexpr int unrolled_steps = 1;

  TILEWRIGHT_INLINE static Part part(Index count) { return count; }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, All) {
    if constexpr (bytes == 4) return read<I>(from);
    if constexpr (bytes == 2) return as<I>(vmovl_u16(read<uint16x4_t>(from)));
    if constexpr (bytes == 1) return as<I>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read<std::uint32_t>(from))))));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static I load(const void* from, Part count) {
    return staged_load(from, count * bytes, [](const void* staged) { return load<bytes>(staged, All{}); });
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, All) {
    const uint16x4_t halves = vmovn_u32(as<uint32x4_t>(value));
    if constexpr (bytes == 4) write(to, value);
    if constexpr (bytes == 2) write(to, halves);
    if constexpr (bytes == 1) write(to, vget_lane_u32(as<uint32x2_t>(vmovn_u16(vcombine_u16(halves, halves))), 0));
  }

  template <int bytes>
  TILEWRIGHT_INLINE static void store(void* to, I value, Part count) {
    staged_store(to, count * bytes, [&](void* staged) { store<bytes>(staged, value, All{}); });
  }

  // Arm cores notice by themselves when whole lines are written.
  TILEWRIGHT_INLINE static void end_streams() {}
  TILEWRIGHT_INLINE static void stream(void* to, I value) { write(to, value); }

  TILEWRIGHT_INLINE static F load_f16(const void* from, All) { return as<F>(vcvt_f32_f16(read<float16x4_t>(from))); }
  TILEWRIGHT_INLINE static F load_f16(const void* from, Part count) {
    return staged_load(from, count * 2, [](const void* staged) { return load_f16(staged, All{}); });
  }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, All) { write(to, vcvt_f16_f32(as<float32x4_t>(value))); }
  TILEWRIGHT_INLINE static void store_f16(void* to, F value, Part count) {
    staged_store(to, count * 2, [&](void* staged) { store_f16(staged, value, All{}); });
  }

  TILEWRIGHT_INLINE static F splat(float value) { return F{value, value, value, value}; }
  TILEWRIGHT_INLINE static F fma(F a, F b, F c) {
    return as<F>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
  }
  TILEWRIGHT_INLINE static F min(F a, F b) { return a < b ? a : b; }
  TILEWRIGHT_INLINE static F max(F a, F b) { return a > b ? a : b; }
  TILEWRIGHT_INLINE static F sqrt(F value) { return as<F>(vsqrtq_f32(as<float32x4_t>(value))); }
  TILEWRIGHT_INLINE static float sum(F value) { return vaddvq_f32(as<float32x4_t>(value)); }

  /// Both sides hold int8 values, so each product fits in 16 bits.
  TILEWRIGHT_INLINE static U dot_i16(U sums, I a, I b) {
    return as<U>(vpadalq_s16(as<int32x4_t>(sums), vmulq_s16(as<int16x8_t>(a), as<int16x8_t>(b))));
  }

  TILEWRIGHT_INLINE static void hide(auto& value) { asm volatile("" : "+w"(value)); }

  TILEWRIGHT_INLINE static void transpose(I (&rows)[lanes]) {
    const int32x4x2_t top = vtrnq_s32(as<int32x4_t>(rows[0]), as<int32x4_t>(rows[1]));
    const int32x4x2_t bottom = vtrnq_s32(as<int32x4_t>(rows[2]), as<int32x4_t>(rows[3]));
    TILEWRIGHT_UNROLL
    for (int i = 0; i < 2; ++i) {
      rows[i] = as<I>(vtrn1q_s64(as<int64x2_t>(top.val[i]), as<int64x2_t>(bottom.val[i])));
      rows[i + 2] = as<I>(vtrn2q_s64(as<int64x2_t>(top.val[i]), as<int64x2_t>(bottom.val[i])));
    }
  }

 private:
  template <class T>
  TILEWRIGHT_INLINE static T read(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof(T));
    return value;
  }

  TILEWRIGHT_INLINE static void write(void* to, auto value) { std::memcpy(to, &value, sizeof(value)); }
};

}  // namespace
}  // namespace tilewright::detail
