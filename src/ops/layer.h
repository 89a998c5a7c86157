// The rules for layers and their tensors.
#pragma once

#include <string_view>

#include "cpu/linear/layer.h"
#include "problem/linear.h"

namespace tilewright::detail {

void check_eps(double eps);

/// For a tensor that is read at once, with no plan: throws unless it has that shape, and data that can be read.
void check_given(std::string_view name, const ConstTensor& tensor, const Dims& shape);
/// Whether an optional tensor is there. One with a shape but no data counts, so that it gets refused.
inline bool is_given(const ConstTensor& tensor) { return tensor.data() != nullptr || tensor.desc().rank() > 0; }
void check_layer_norm(const LayerNorm& norm, Index channels);

/// Throws unless there is a layer, and it takes `inputs` channels.
SharedLayer checked_layer(std::string_view name, const Layer& layer, Index inputs);
/// Throws unless `second` can take its input straight from `first`.
void check_chained(const PackedLayer& first, const PackedLayer& second);
void check_same_isa(const PackedLayer& one, const PackedLayer& other);

}  // namespace tilewright::detail
