// One call of window attention, as its two kernels take it.
#pragma once

#include "cuda/kernels/tokens.h"

namespace tilewright::detail::gpu {

struct Attention {
  Locator locator;
  MapLayout map;
  Line output;
  Heads q;
  Heads k;
  Heads v;
  Index windows;
  Index heads;
  int tokens;
  float scale;
  float masked;  ///< what a score gains between two regions
  const std::byte* bias = nullptr;
  DType bias_type = DType::f32;
  std::array<Index, 3> bias_strides{};
};

/// Whether the maps are of one 16-bit type and in whole chunks, and neither a head nor a window is too large.
bool suits_tensor_cores(const Attention& attention);
void attend_on_tensor_cores(const Attention& attention, int multiprocessors, Stream stream);

}  // namespace tilewright::detail::gpu
