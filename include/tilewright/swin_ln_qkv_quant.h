#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/plan.h"
#include "tilewright/windows.h"

namespace tilewright {

/// The front of a Swin block in one pass. The map is cut into windows; then for each token
///
///   v = LayerNorm(x) * gamma + beta                        in float32, with the biased variance
///   u = saturate(round_half_even(v * quant_scale + quant_offset))
///   y = (u @ weight + bias) * dequant_scale                summed in int32
///
/// and column (t * heads + head) * head size + e of y goes to q, k or v for t = 0, 1, 2. Q is not scaled. A token that
/// holds a NaN or an infinity gives NaN. Float scales that are not finite, or are all zero, are refused by `run`.
struct SwinLnQkvQuantConfig {
  TensorDesc x{};                    ///< a map of H channels, of any float type
  TensorDesc gamma{};                ///< [H], any float type
  TensorDesc beta{};                 ///< [H], any float type
  TensorDesc weight{};               ///< int8, [3H,H] or [H,3H]
  std::optional<TensorDesc> bias{};  ///< int32 [3H]
  TensorDesc quant_scale{};          ///< [H], any float type
  TensorDesc quant_offset{};         ///< [H], any float type
  TensorDesc dequant_scale{};        ///< [3H]; floats, or scale words as i64 or u64
  TensorDesc q{};                    ///< each [B*windows,heads,window tokens,H/heads], of one float type
  TensorDesc k{};
  TensorDesc v{};
  std::int64_t heads = 1;
  MapSize size{};
  MapSize window{};
  MapSize shift{};  ///< from 0 to less than the padded size
  double eps = 1e-5;
  Isa isa = Isa::automatic;
  bool roll_first = false;
  /// If false, small integers are read as scale words too, which makes them zero, rather than refused.
  bool check_scale_words = true;
};

struct SwinLnQkvQuantArgs {
  ConstTensor x{};
  ConstTensor gamma{};
  ConstTensor beta{};
  Weight weight{};
  ConstTensor bias{};
  ConstTensor quant_scale{};
  ConstTensor quant_offset{};
  ConstTensor dequant_scale{};
  Tensor q{};
  Tensor k{};
  Tensor v{};
};

class SwinLnQkvQuant : public WeightedPlan {
 public:
  explicit SwinLnQkvQuant(const SwinLnQkvQuantConfig& config);

  /// The shape that q, k and v must have. Only x, heads, size, window and shift are read.
  static Dims output_shape(const SwinLnQkvQuantConfig& config);

  void run(const SwinLnQkvQuantArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const SwinLnQkvQuantArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
