#include "cpu/kernels/generic/multiply.h"
#include "cpu/kernels/neon/vec.h"

namespace tilewright::detail {
namespace {

struct SignedDot : IntegerDot<Neon, DType::i8, DType::i8> {
  TILEWRIGHT_INLINE static Sums step(Sums sums, Neon::I a, Neon::I b) {
    return as<Sums>(vdotq_s32(as<int32x4_t>(sums), as<int8x16_t>(a), as<int8x16_t>(b)));
  }
};

}  // namespace

Multiplier neon_dot_multiplier() { return Product<Neon, SignedDot>::multiplier(); }

}  // namespace tilewright::detail
