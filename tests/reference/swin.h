#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "reference/layer.h"
#include "reference/windows.h"
#include "tilewright/activation.h"

namespace tilewright::reference {

/// dequant_scale holds plain values (see scale_values).
struct SwinInputs {
  Array x{};  ///< [B,tokens,H] or [B,size...,H]
  Array gamma{};
  Array beta{};
  Array weight{};  ///< [3H,H] or [H,3H]
  std::optional<Array> bias{};
  Array quant_scale{};
  Array quant_offset{};
  Array dequant_scale{};
  std::int64_t heads = 1;
  Shape size{};
  Shape window{};
  Shape shift{};
  double eps = 1e-5;
  bool roll_first = false;
};

/// Q, K and V, not rounded, with the slack that project() gives.
struct SwinOutputs {
  std::array<Array, 3> qkv;
  std::array<Array, 3> slack;
};

SwinOutputs swin_ln_qkv(const Array& x, const LayerValues& layer, std::int64_t heads, const Windows& windows);
SwinOutputs swin_ln_qkv_quant(const SwinInputs& in);

/// [B,tokens,H]. The bias is [heads,window tokens,window tokens], in any shape.
Approximation window_attention(const std::array<Array, 3>& qkv, const std::optional<Array>& bias, double scale,
                               const Windows& windows);

/// second(activation(first(x)))
Array mlp(const Array& x, const LayerValues& first, const LayerValues& second, const Activation& activation);

struct SwinBlockValues {
  std::array<LayerValues, 4> layers{};  ///< qkv, projection, first and second
  std::optional<Array> bias{};
  std::int64_t heads = 1;
  double scale = 1;
  Windows windows{};
  Activation activation = Activation::Kind::gelu;
};

/// Of the shape of x.
Array swin_block(const Array& x, const SwinBlockValues& block);

}  // namespace tilewright::reference
