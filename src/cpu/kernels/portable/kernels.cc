#include "cpu/kernels/generic/table.h"
#include "cpu/kernels/portable/vec.h"

namespace tilewright::detail {

Kernels portable_kernels() { return kernels_over<Portable>(Isa::portable); }

}  // namespace tilewright::detail
