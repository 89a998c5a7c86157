#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/multiply.h"

namespace tilewright::detail {
namespace {

struct VnniDot {
  using Sums = Avx512::U;
  static constexpr DType left_type = DType::u8;
  static constexpr DType right_type = DType::i8;
  static constexpr DType rounded_type = DType::i32;
  using Rounded = void;
  TILEWRIGHT_INLINE static Sums step(Sums sums, Avx512::I a, Avx512::I b) {
    // With the intrinsic, GCC 12 copies every accumulator twice per step.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

}  // namespace

Multiplier avx512_vnni_multiplier() { return Product<Avx512, VnniDot>::multiplier(); }

}  // namespace tilewright::detail
