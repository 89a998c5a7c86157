#pragma once

#include "array.h"

namespace tilewright::python {

using namespace nb::literals;

/// A file adds its functions to the module by holding one of these at namespace scope.
struct Definition {
  explicit Definition(void (*define)(nb::module_&));
};

}  // namespace tilewright::python
