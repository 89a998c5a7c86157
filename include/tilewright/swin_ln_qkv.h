#pragma once

#include <cstdint>
#include <optional>

#include "tilewright/plan.h"
#include "tilewright/windows.h"

namespace tilewright {

/// SwinLnQkvQuant in floats: each token of each window gives (LayerNorm(x) * gamma + beta) @ weight + bias, split into
/// the heads of q, k and v. With a bfloat16 weight, the normalised token may be rounded to bfloat16.
struct SwinLnQkvConfig {
  TensorDesc x{};                    ///< a map of H channels. Every tensor may be of any float type
  TensorDesc gamma{};                ///< [H]
  TensorDesc beta{};                 ///< [H]
  TensorDesc weight{};               ///< [3H,H] or [H,3H]
  std::optional<TensorDesc> bias{};  ///< [3H]
  TensorDesc q{};                    ///< each [B*windows,heads,window tokens,H/heads], of one type
  TensorDesc k{};
  TensorDesc v{};
  std::int64_t heads = 1;
  MapSize size{};
  MapSize window{};
  MapSize shift{};  ///< from 0 to less than the padded size
  double eps = 1e-5;
  Isa isa = Isa::automatic;
  bool roll_first = false;
};

struct SwinLnQkvArgs {
  ConstTensor x{};
  ConstTensor gamma{};
  ConstTensor beta{};
  Weight weight{};
  ConstTensor bias{};
  Tensor q{};
  Tensor k{};
  Tensor v{};
};

class SwinLnQkv : public WeightedPlan {
 public:
  explicit SwinLnQkv(const SwinLnQkvConfig& config);

  /// The shape that q, k and v must have. Only x, heads, size, window and shift are read.
  static Dims output_shape(const SwinLnQkvConfig& config);

  void run(const SwinLnQkvArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const SwinLnQkvArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
