// The rules that hold for the tensors of every operator.
#pragma once

#include <string_view>

#include "core/integers.h"
#include "tilewright/tensor.h"

namespace tilewright::detail {

/// The most elements that a tensor may have or span. It leaves offsets and their small multiples far from overflow.
inline constexpr Index max_elements = Index{1} << 48;

/// Throws unless the type is known, there is one stride per axis, and the tensor is within max_elements.
void check_desc(std::string_view name, const TensorDesc& desc);
void check_shape(std::string_view name, const TensorDesc& desc, const Dims& expected);
void check_float(std::string_view name, const TensorDesc& desc);
/// Throws if the data is null or not aligned for its type.
void check_address(std::string_view name, const ConstTensor& tensor);
void check_permutation(std::string_view name, const Dims& order, int rank);

/// Throws if a tensor of scale words holds a small integer, which was surely meant as a factor. The address is valid.
/// A tensor of floats passes, and so does one on a GPU, which cannot be read without a wait.
void check_scale_words(std::string_view name, const ConstTensor& tensor);

/// Throws if two elements may share an address.
void check_writable(std::string_view name, const TensorDesc& desc);

/// The view of that shape, as in numpy.broadcast_to. Throws if there is none.
TensorDesc broadcast(std::string_view name, const TensorDesc& desc, const Dims& shape);

/// Whether both place the same elements at the same offsets. Strides that are never stepped along do not count.
bool same_view(const TensorDesc& a, const TensorDesc& b);

/// The axes with an extent other than 1, from the shortest stride to the longest.
Dims innermost_first(const TensorDesc& desc);

/// The bytes from a tensor's lowest element to the end of its highest, counted from its data pointer.
Range byte_span(const TensorDesc& desc);

/// For two tensors whose byte spans meet: true if they provably share no byte all the same, as channel slices of one
/// tensor do. `distance` is b's data pointer minus a's.
bool interleaved(const TensorDesc& a, const TensorDesc& b, Index distance);

}  // namespace tilewright::detail
