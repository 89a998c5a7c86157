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
};

}  // namespace tilewright::detail
