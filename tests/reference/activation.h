#pragma once

#include "reference/array.h"
#include "tilewright/activation.h"

namespace tilewright::reference {

/// By the formulas that PyTorch documents. So SiLU and GELU of minus infinity are NaN, as they are there.
double activate(double x, const Activation& activation);
Array activate(Array array, const Activation& activation);

}  // namespace tilewright::reference
