#pragma once

#include <array>

#include "problem/attention.h"
#include "problem/linear.h"

namespace tilewright::detail {

struct BlockProblem {
  enum Position { qkv, projection, first, second };

  AttentionProblem attention;
  MapLayout x;
  MapLayout output;
  std::array<SharedLayer, 4> layers;
  Activation activation;
};

}  // namespace tilewright::detail
