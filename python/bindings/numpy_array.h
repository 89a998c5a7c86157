// NumPy arrays go through NumPy's C interface: DLPack and the buffer protocol are slower, and neither carries the
// bfloat16 of ml_dtypes.
#pragma once

#include "array.h"

namespace tilewright::python {

/// Must come before anything else here.
void load_numpy();

bool is_numpy_array(nb::handle value);
Tensor import_numpy(const Argument& argument, Access access);
DType import_numpy_dtype(const Argument& argument);
nb::object numpy_dtype(DType dtype);

/// An uninitialised array on a 64-byte boundary. `desc` is dense, with its axes in any order.
nb::object new_numpy(const TensorDesc& desc);

/// A copy that keeps the order of the axes in memory.
nb::object copy_to_numpy(const ConstTensor& tensor);

/// An array of no axes becomes a scalar, as with NumPy's own functions.
nb::object numpy_result(nb::object array);

}  // namespace tilewright::python
