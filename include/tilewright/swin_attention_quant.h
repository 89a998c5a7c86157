#pragma once

#include <optional>

#include "tilewright/plan.h"

namespace tilewright {

/// Attention with both products in int8, for windows that have been cut already. For each window and head
///
///   p = softmax((q @ k^T + score_bias) * score_scale + mask)       summed in int32, then in float32
///   u = saturate(round_half_even(p * quant_scale + quant_offset))
///   output = (u @ v + output_bias) * output_scale                  summed in int32
///
/// There is no factor of 1 / sqrt(H): fold it into score_scale. A row of p that holds a NaN gives NaN. `run` refuses
/// float scales that are not finite or are all zero.
///
/// Each vector has a value per column of what it applies to. The vectors and the mask may have a leading axis of 1.
struct SwinAttentionQuantConfig {
  TensorDesc q{};  ///< each int8 [windows,heads,S,H], with S and H from 1 to 65536
  TensorDesc k{};
  TensorDesc v{};
  std::optional<TensorDesc> score_bias{};    ///< int32 [S]
  TensorDesc score_scale{};                  ///< [S]; floats, or scale words as i64 or u64
  std::optional<TensorDesc> mask{};          ///< [heads,S,S], any float type
  TensorDesc quant_scale{};                  ///< [S], any float type
  std::optional<TensorDesc> quant_offset{};  ///< [S], any float type
  std::optional<TensorDesc> output_bias{};   ///< int32 [H]
  TensorDesc output_scale{};                 ///< [H]; floats or scale words
  TensorDesc output{};                       ///< of q's shape, and any float type
  Isa isa = Isa::automatic;
  /// If false, small integers are read as scale words too, which makes them zero, rather than refused.
  bool check_scale_words = true;
};

struct SwinAttentionQuantArgs {
  ConstTensor q{};
  ConstTensor k{};
  ConstTensor v{};
  ConstTensor score_bias{};
  ConstTensor score_scale{};
  ConstTensor mask{};
  ConstTensor quant_scale{};
  ConstTensor quant_offset{};
  ConstTensor output_bias{};
  ConstTensor output_scale{};
  Tensor output{};
};

class SwinAttentionQuant : public Plan {
 public:
  explicit SwinAttentionQuant(const SwinAttentionQuantConfig& config);

  void run(const SwinAttentionQuantArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const SwinAttentionQuantArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
