#pragma once

#include <cstdint>
#include <vector>

#include "tilewright/layer.h"

namespace tilewright {

/// What an int8 Layer or SwinLnQkvQuant takes, for a layer from K channels to N.
struct QuantizedWeights {
  /// Views of these vectors.
  [[nodiscard]] LayerTensors tensors(const LayerNorm& norm = {}, Isa isa = Isa::automatic) const;

  std::vector<std::int8_t> weight;   ///< [N,K], row-major
  std::vector<std::int32_t> bias;    ///< [N]
  std::vector<float> quant_scale;    ///< [K]
  std::vector<float> quant_offset;   ///< [K]
  std::vector<float> dequant_scale;  ///< [N]
};

/// The statistics of one layer's input, from which its int8 form is made. Use each from one thread at a time.
class Calibration {
 public:
  /// `channels` is from 1 to 32768.
  explicit Calibration(std::int64_t channels);

  /// Adds the rows of norm(x), for an x [...,channels] of any float type.
  void observe(const ConstTensor& x, const LayerNorm& norm = {});

  /// From a float weight [N,channels] and an optional float bias [N]. Throws if nothing has been observed, or if a
  /// value here or there is not finite.
  ///
  /// Each channel gets its own step, which is folded into the weight. The steps share the range of outlier channels
  /// between activations and weights so that the expected error is least. The bias cancels the offsets, and also the
  /// mean error of the rounded weights. On x86 without VNNI the weights are up to one bit coarser, which lets a Layer
  /// multiply them faster there. The result works on any CPU.
  [[nodiscard]] QuantizedWeights quantize(const ConstTensor& weight, const ConstTensor& bias = {}) const;

  [[nodiscard]] std::int64_t channels() const { return static_cast<std::int64_t>(sums_.size()); }
  /// How many have been observed.
  [[nodiscard]] std::int64_t rows() const { return rows_; }

 private:
  std::int64_t rows_ = 0;
  std::vector<float> lowest_;
  std::vector<float> highest_;
  std::vector<double> sums_;
  std::vector<double> squares_;
};

}  // namespace tilewright
