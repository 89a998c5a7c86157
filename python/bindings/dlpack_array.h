// Arrays of any other library, through DLPack.
#pragma once

#include "array.h"

namespace tilewright::python {

bool is_dlpack_producer(nb::handle value);
Array import_dlpack(const Argument& argument, Access access);

/// The finished NumPy array `result` as an array of the library that `model` belongs to. A producer that does not name
/// its library through __array_namespace__ gets the NumPy array itself.
nb::object dlpack_result(nb::handle model, nb::object result);

}  // namespace tilewright::python
