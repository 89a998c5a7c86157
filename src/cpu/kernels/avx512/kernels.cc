#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {

Kernels avx512_kernels() {
  Kernels kernels = kernels_over<Avx512>(Isa::avx512);
  kernels.bounded_i8 = Product<Avx512, BoundedByteDot<Avx512>>::multiplier();
  kernels.half_panels = Product<Avx512, HalfPanelDot<Avx512>>::multiplier();
  kernels.stream = stream_bytes<Avx512>;
  return kernels;
}

}  // namespace tilewright::detail
