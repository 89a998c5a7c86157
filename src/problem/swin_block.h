#pragma once

#include <array>

#include "problem/attention.h"
#include "problem/linear.h"
#include "tilewright/swin_block.h"

namespace tilewright::detail {

struct BlockProblem {
  enum Position { qkv, projection, first, second };

  AttentionProblem attention;
  MapLayout x;
  MapLayout output;
  std::array<SharedLayer, 4> layers;
  Activation activation;
  std::optional<SwinVersion2> version2;
};

}  // namespace tilewright::detail
