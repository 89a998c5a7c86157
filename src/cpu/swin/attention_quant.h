#pragma once

#include <memory>

#include "core/routine.h"
#include "cpu/kernels/kernels.h"
#include "tilewright/swin_attention_quant.h"

namespace tilewright::detail {

/// The problem is valid, and no tensor has a leading axis to spare. The operands are in the order of its fields.
std::unique_ptr<Routine> plan_attention_quant(const SwinAttentionQuantConfig& problem, const Kernels& kernels);

}  // namespace tilewright::detail
