#pragma once

#include <optional>

#include "reference/layer.h"

namespace tilewright::reference {

/// The scales hold plain values (see scale_values).
struct AttentionQuantInputs {
  Array q{};  ///< [windows,heads,S,H]
  Array k{};
  Array v{};
  std::optional<Array> score_bias{};
  Array score_scale{};
  std::optional<Array> mask{};
  Array quant_scale{};
  std::optional<Array> quant_offset{};
  std::optional<Array> output_bias{};
  Array output_scale{};
};

/// The slack allows for each probability so near a tie that float32 may round it to the other int8 level.
Approximation swin_attention_quant(const AttentionQuantInputs& in);

}  // namespace tilewright::reference
