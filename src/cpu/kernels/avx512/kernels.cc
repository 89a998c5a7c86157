#include "cpu/kernels/avx512/vec.h"
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {

Kernels avx512_kernels() { return kernels_over<Avx512>(Isa::avx512); }

}  // namespace tilewright::detail
