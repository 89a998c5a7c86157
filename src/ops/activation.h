#pragma once

#include <cmath>

#include "core/check.h"
#include "tilewright/activation.h"

namespace tilewright::detail {

inline void check_activation(const Activation& activation) {
  require(activation.kind <= activation_kinds.back(), "unknown activation ", static_cast<int>(activation.kind));
  require(std::isfinite(activation.slope), "the activation's slope must be finite, got ", activation.slope);
}

}  // namespace tilewright::detail
