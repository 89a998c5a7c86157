// The tensors that a network keeps.
#pragma once

#include <memory>
#include <vector>

#include "core/integers.h"

namespace tilewright::detail {

struct Held {
  ConstTensor tensor{};
  std::shared_ptr<const void> owner{};  ///< null if the tensor is borrowed
};

/// A dense tensor keeps its strides, and any other becomes row-major. One that is left out stays so.
Held copy_of(const ConstTensor& tensor);

/// `desc` is float32, and reaches no further than the values.
Held hold(std::vector<float> values, const TensorDesc& desc);

/// The values of a vector of any float type, or `count` times `absent` if it is left out.
std::vector<float> floats_of(const ConstTensor& vector, Index count, float absent);

}  // namespace tilewright::detail
