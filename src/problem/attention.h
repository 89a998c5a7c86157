#pragma once

#include <optional>

#include "problem/windows.h"

namespace tilewright::detail {

struct AttentionProblem {
  Windows windows;
  Index heads;
  Index head_size;
  float scale;
  std::optional<TensorDesc> bias;  ///< [heads,tokens,tokens]
  /// The model libraries use this and not minus infinity, which matters once scores are large.
  float mask = -100;
};

}  // namespace tilewright::detail
