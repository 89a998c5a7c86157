#pragma once

#include "cpu/kernels/kernels.h"

namespace tilewright::detail {

/// The kernels of an instruction set; Isa::automatic gives default_isa()'s. Throws if this CPU or build lacks it.
const Kernels& kernels_for(Isa isa);

/// The multiplier for operands of these types: two floats, or two int8.
inline const Multiplier& multiplier_for(const Kernels& kernels, DType left, DType right) {
  if (left == DType::i8) return kernels.i8;
  return left == DType::bf16 && right == DType::bf16 ? kernels.bf16 : kernels.f32;
}

/// One core's level 2 cache, in bytes. It sizes blocks, and never decides the order of a sum.
Index level2_cache_size();

}  // namespace tilewright::detail
