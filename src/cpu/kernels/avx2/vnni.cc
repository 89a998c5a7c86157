#include "cpu/kernels/avx2/vec.h"
#include "cpu/kernels/generic/multiply.h"

namespace tilewright::detail {
namespace {

struct VnniDot : IntegerDot<Avx2, DType::u8, DType::i8> {
  TILEWRIGHT_INLINE static Sums step(Sums sums, Avx2::I a, Avx2::I b) {
    // Without the prefix, the assembler would choose the AVX-512 encoding.
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
  }
};

}  // namespace

Multiplier avx2_vnni_multiplier() { return Product<Avx2, VnniDot>::multiplier(); }

}  // namespace tilewright::detail
