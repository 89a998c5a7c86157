// Arrays of any other library, through DLPack.
#pragma once

#include "array.h"

namespace tilewright::python {

bool is_dlpack_producer(nb::handle value);
Array import_dlpack(const Argument& argument, Access access);

/// The finished `result`, a NumPy array or a GPU array, as an array of the library that `model` belongs to. A producer
/// that does not name its library through __array_namespace__ gets `result` itself.
nb::object dlpack_result(nb::handle model, nb::object result);

/// Uninitialised device memory of `elements`, in which the tensor starts at `first`. Its lease is a DLPack producer.
Array new_gpu_array(const TensorDesc& desc, std::int64_t first, std::int64_t elements);

}  // namespace tilewright::python
