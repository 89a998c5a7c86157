#include "cpu/kernels/avx2/vec.h"
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {

Kernels avx2_kernels() {
  Kernels kernels = kernels_over<Avx2>(Isa::avx2);
  kernels.bounded_i8 = Product<Avx2, BoundedByteDot<Avx2>>::multiplier();
  kernels.half_panels = Product<Avx2, HalfPanelDot<Avx2>>::multiplier();
  kernels.stream = stream_bytes<Avx2>;
  return kernels;
}

}  // namespace tilewright::detail
