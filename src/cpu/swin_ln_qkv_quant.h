#pragma once

#include <memory>

#include "cpu/kernels/kernels.h"
#include "cpu/routine.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::detail {

/// The operands are in the order of SwinLnQkvQuantArgs. `config` is valid.
std::unique_ptr<Routine> plan_swin_ln_qkv_quant(const SwinLnQkvQuantConfig& config, const Kernels& kernels);

}  // namespace tilewright::detail
