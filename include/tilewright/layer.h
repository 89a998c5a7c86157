#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tilewright/machine.h"
#include "tilewright/tensor.h"
#include "tilewright/threads.h"

namespace tilewright {

namespace detail {
class PackedLayer;
}

/// A LayerNorm over the last axis, in float32 with the biased variance. Without gamma and beta there is none.
struct LayerNorm {
  ConstTensor gamma{};  ///< [K], any float type
  ConstTensor beta{};
  double eps = 1e-5;
};

/// A linear layer from K channels to N. With v = norm(x), it gives
///
///   v @ weight^T + bias                      for a float weight. A bfloat16 one may round v to bfloat16
///   (u @ weight^T + bias) * dequant_scale    for an int8 weight, summed in int32, where
///                                            u = saturate(round_half_even(v * quant_scale + quant_offset))
///
/// A row that holds a NaN or an infinity gives NaN from an int8 layer. Calibration makes an int8 layer's tensors.
struct LayerTensors {
  ConstTensor weight{};  ///< [N,K], of any float type or int8
  ConstTensor bias{};    ///< [N], optional; int32 for an int8 weight
  LayerNorm norm{};
  ConstTensor quant_scale{};    ///< [K]. These three are of any float type, and go with an int8 weight
  ConstTensor quant_offset{};   ///< [K]
  ConstTensor dequant_scale{};  ///< [N]; may also be scale words
  Isa isa = Isa::automatic;
};

/// A packed snapshot of a layer, for Linear, Mlp and SwinBlock. It is immutable, and copies and plans share its bytes.
class Layer {
 public:
  /// No layer. Plans refuse it.
  Layer() = default;
  /// Throws if the tensors do not fit each other, or if scales are missing, all zero or not finite.
  explicit Layer(const LayerTensors& tensors, const Threads& threads = {});

  [[nodiscard]] std::int64_t inputs() const;
  [[nodiscard]] std::int64_t outputs() const;
  /// The weight's.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::size_t size_bytes() const;

  /// For the library's own use.
  [[nodiscard]] const std::shared_ptr<const detail::PackedLayer>& packed() const { return packed_; }

 private:
  std::shared_ptr<const detail::PackedLayer> packed_;
};

}  // namespace tilewright
