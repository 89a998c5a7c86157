// How the Swin operators cut a map into windows. Each has the fields `size`, `window`, `shift` and `roll_first`.
//
// The map is padded at the end of each axis to a multiple of the window, then rolled by -shift, as the original model,
// Hugging Face, torchvision and MONAI do. With `roll_first` it is rolled and then padded, as timm does. Windows, and
// the tokens within each, are numbered in row-major order. A padding token is zero *after* the LayerNorm.
//
// A map is a tensor [B,tokens,H], [B,height,width,H] or [B,depth,height,width,H].
#pragma once

#include <cstdint>

#include "tilewright/tensor.h"

namespace tilewright {

/// (height, width) or (depth, height, width). A single value stands for every axis; a map has two axes unless one of
/// size, window and shift has three values.
struct MapSize : Dims {
  MapSize(std::int64_t all = 0) : Dims{all} {}
  MapSize(std::int64_t height, std::int64_t width) : Dims{height, width} {}
  MapSize(std::int64_t depth, std::int64_t height, std::int64_t width) : Dims{depth, height, width} {}
};

}  // namespace tilewright
