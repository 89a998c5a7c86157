#pragma once

#include <memory>
#include <optional>

#include "tilewright/activation.h"
#include "tilewright/layer.h"

namespace tilewright::detail {

/// What a Layer holds. Only the back end that packed it can look inside.
using SharedLayer = std::shared_ptr<const PackedLayer>;

struct LinearProblem {
  TensorDesc x;
  std::optional<TensorDesc> residual;
  TensorDesc output;
  SharedLayer first;  ///< null for a single layer
  SharedLayer last;
  Activation activation;  ///< between the two, or after the one
};

}  // namespace tilewright::detail
