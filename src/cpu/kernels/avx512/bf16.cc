#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/multiply.h"

namespace tilewright::detail {
namespace {

/// The instruction takes subnormal inputs as zero and flushes subnormal sums.
struct BFloat16Dot {
  using Sums = Avx512::F;
  static constexpr DType left_type = DType::bf16;
  static constexpr DType right_type = DType::bf16;
  static constexpr DType rounded_type = DType::bf16;
  struct Rounded {
    TILEWRIGHT_INLINE static void store(std::uint16_t* to, Sums sums, All) {
      _mm256_storeu_epi16(to, as<__m256i>(_mm512_cvtneps_pbh(sums)));
    }
    TILEWRIGHT_INLINE static void store(std::uint16_t* to, Sums sums, Avx512::Part which) {
      _mm256_mask_storeu_epi16(to, which, as<__m256i>(_mm512_cvtneps_pbh(sums)));
    }
  };
  TILEWRIGHT_INLINE static Sums step(Sums sums, Avx512::I a, Avx512::I b) {
    return _mm512_dpbf16_ps(sums, as<__m512bh>(a), as<__m512bh>(b));
  }
};

}  // namespace

Multiplier avx512_bf16_multiplier() { return Product<Avx512, BFloat16Dot>::multiplier(); }

}  // namespace tilewright::detail
