#include "cpu/kernels/avx2/vec.h"
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {

Kernels avx2_kernels() { return kernels_over<Avx2>(Isa::avx2); }

}  // namespace tilewright::detail
