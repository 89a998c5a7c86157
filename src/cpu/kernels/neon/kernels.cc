#include "cpu/kernels/generic/table.h"
#include "cpu/kernels/neon/vec.h"

namespace tilewright::detail {

Kernels neon_kernels() { return kernels_over<Neon>(Isa::neon); }

}  // namespace tilewright::detail
