#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/multiply.h"

namespace tilewright::detail {
namespace {

/// The instruction takes subnormal inputs as zero and flushes subnormal sums.
struct BFloat16Dot {
  using Sums = Avx512::F;
  static constexpr DType left_type = DType::bf16;
  static constexpr DType right_type = DType::bf16;
  TILEWRIGHT_INLINE static Sums step(Sums sums, Avx512::I a, Avx512::I b) {
    return _mm512_dpbf16_ps(sums, as<__m512bh>(a), as<__m512bh>(b));
  }
};

}  // namespace

Multiplier avx512_bf16_multiplier() { return Product<Avx512, BFloat16Dot>::multiplier(); }

}  // namespace tilewright::detail
