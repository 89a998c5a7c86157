#pragma once

#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// A linear layer. It is int8 if it has scales; dequant_scale holds plain values (see scale_values).
struct LayerValues {
  Array weight{};  ///< [N,K]
  std::optional<Array> bias{};
  std::optional<Array> gamma{};
  std::optional<Array> beta{};
  double eps = 1e-5;
  std::optional<Array> quant_scale{};
  std::optional<Array> quant_offset{};
  std::optional<Array> dequant_scale{};
  /// The relative error with which a float layer may round its normalised input.
  double input_rounding = 0;
  /// Added to each level before it is rounded, to see what depends on values near a boundary.
  double nudge = 0;
};

/// Exact values, and how far a float32 computation may be from each before its last rounding.
struct Approximation {
  Array values;
  Array slack;
};

/// For x [...,K]. Without a gamma and a beta, x itself.
Approximation layer_norm(const Array& x, const LayerValues& layer);

/// The layer without its LayerNorm. A float32 computation may put a value on the other side of a quantisation boundary
/// than float64 does. An int8 layer's slack is the most that each output moves if all such values of its row go the
/// other way; for most rows it is zero.
Approximation project(const Approximation& input, const LayerValues& layer);

inline Approximation apply_layer(const Array& x, const LayerValues& layer) {
  return project(layer_norm(x, layer), layer);
}

}  // namespace tilewright::reference
