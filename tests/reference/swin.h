#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// Pairs are height, width. dequant_scale holds plain values (see scale_values).
struct SwinInputs {
  Array x{};  ///< [B,height*width,H] or [B,height,width,H]
  Array gamma{};
  Array beta{};
  Array weight{};  ///< [3H,H] or [H,3H]
  std::optional<Array> bias{};
  Array quant_scale{};
  Array quant_offset{};
  Array dequant_scale{};
  std::int64_t heads = 1;
  std::array<std::int64_t, 2> size{};
  std::array<std::int64_t, 2> window{};
  std::array<std::int64_t, 2> shift{};
  double eps = 1e-5;
};

/// Q, K and V, not rounded. A float32 LayerNorm may put a value on the other side of a quantisation boundary than
/// float64 does. `slack` is the most that each output moves if all such values of its token go the other way; for most
/// tokens it is zero.
struct SwinOutputs {
  std::array<Array, 3> qkv;
  std::array<Array, 3> slack;
};

SwinOutputs swin_ln_qkv_quant(const SwinInputs& in);

}  // namespace tilewright::reference
