// Which parts of a model Tilewright takes.
#pragma once

#include "model.h"

namespace tilewright::onnx {

struct Claims {
  /// Each lists nodes of the model. It is connected, and no path leaves it and comes back.
  std::vector<std::vector<std::size_t>> parts;
  /// For each node, why it is in no part; empty if it is in one.
  std::vector<std::string> reasons;
};

/// With `all`, a part is taken whether or not it is likely to be faster.
Claims choose_parts(const Model& model, bool all);

}  // namespace tilewright::onnx
