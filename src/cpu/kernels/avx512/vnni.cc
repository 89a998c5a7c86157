#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/multiply.h"

namespace tilewright::detail {
namespace {

struct VnniDot : IntegerDot<Avx512, DType::u8, DType::i8> {
  TILEWRIGHT_INLINE static Sums step(Sums sums, Avx512::I a, Avx512::I b) {
    // With the intrinsic, GCC 12 copies every accumulator twice per step.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

}  // namespace

Multiplier avx512_vnni_multiplier() { return Product<Avx512, VnniDot>::multiplier(); }

}  // namespace tilewright::detail
