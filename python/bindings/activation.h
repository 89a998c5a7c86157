#pragma once

#include "call.h"
#include "tilewright/activation.h"

namespace tilewright::python {

/// None, a name, or a name and its parameter, such as ("leaky_relu", 0.2).
Activation read_activation(Call& call, const char* name, nb::handle value);

}  // namespace tilewright::python
