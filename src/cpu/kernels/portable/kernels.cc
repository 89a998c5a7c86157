#include "cpu/kernels/portable/vec.h"
#include "cpu/kernels/generic/table.h"

namespace tilewright::detail {

Kernels portable_kernels() { return kernels_over<Portable>(Isa::portable); }

}  // namespace tilewright::detail
