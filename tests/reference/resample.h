// Pooling, resizing and padding of [N,C,D,H,W], one axis at a time, by the formulas that PyTorch documents.
#pragma once

#include <cstdint>

#include "reference/array.h"
#include "tilewright/resample.h"

namespace tilewright::reference {

struct PoolWindow {
  std::int64_t kernel = 1, stride = 1, padding = 0, dilation = 1;
  bool ceil_mode = false, counts_padding = true;
};

Array pool(const Array& x, int axis, PoolKind kind, const PoolWindow& window);
Array adaptive_pool(const Array& x, int axis, PoolKind kind, std::int64_t size);
Array resize(const Array& x, int axis, ResizeMode mode, std::int64_t size, bool align_corners);
Array pad(const Array& x, int axis, PadMode mode, std::int64_t before, std::int64_t after, double value = 0);

}  // namespace tilewright::reference
