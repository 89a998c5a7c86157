// PyTorch tensors go through their Python attributes, so one build serves every version. DLPack would refuse
// parameters, and in some versions it rewrites the strides that mark a one-channel tensor as channels last.
// PyTorch is never imported: whoever holds a tensor has imported it already.
#pragma once

#include <vector>

#include "array.h"
#include "tilewright/threads.h"

namespace tilewright::python {

bool is_torch_tensor(nb::handle value);
bool is_torch_dtype(nb::handle value);

/// PyTorch's current CUDA stream, or the default stream if PyTorch has not started CUDA.
Stream current_stream();

/// If PyTorch is loaded, gives the calling thread's operators the thread count that PyTorch's own would have on it.
void follow_torch_threads();

// These are for use only after one of the above has returned true.

Tensor import_torch(const Argument& argument, Access access);
DType import_torch_dtype(const Argument& argument, nb::handle dtype);

/// What tells tensors apart without reading their values, as far as PyTorch has counted the writes: their addresses,
/// types, layouts and versions. A model has hundreds, which are in no cache after it has run, so each is visited once.
std::vector<std::int64_t> torch_identities(const nb::list& tensors);

/// An uninitialised tensor. `desc` is dense, with its axes in any order.
Array new_torch(const TensorDesc& desc);

/// Tells autograd that a tensor, which it may have saved for a backward pass, has been overwritten.
void mark_torch_written(nb::handle tensor);

}  // namespace tilewright::python
