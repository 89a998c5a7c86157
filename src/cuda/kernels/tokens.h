// What the Swin kernels have in common.
#pragma once

#include "cuda/kernels/elements.h"
#include "problem/windows.h"

namespace tilewright::detail::gpu {

/// Where a token lies. Tokens are numbered through all windows of the batch.
TILEWRIGHT_DEVICE TokenRun locate(const Windows& windows, Index token) {
  TokenRun found{};
  windows.for_each_run({token, token + 1}, [&](const TokenRun& run) { found = run; });
  return found;
}

/// The stride of an axis, or 0 if it is never stepped along and so may be anything.
inline Index step_of(const TensorDesc& desc, int axis) { return desc.shape[axis] > 1 ? desc.strides[axis] : 0; }

inline Line line_of(const TensorDesc& desc) {
  return {nullptr, desc.dtype, step_of(desc, desc.rank() - 1), desc.shape.back()};
}

/// The channels of a map's first token.
inline Line line_of(const MapLayout& map) { return {nullptr, map.dtype, map.channel_stride, map.channels}; }

/// q, k or v.
struct Heads {
  explicit Heads(const TensorDesc& desc)
      : line(line_of(desc)), window(step_of(desc, 0)), head(step_of(desc, 1)), token(step_of(desc, 2)) {}

  Line line;
  Index window;  ///< strides
  Index head;
  Index token;
};

}  // namespace tilewright::detail::gpu
