#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tilewright/activation.h"
#include "tilewright/calibration.h"
#include "tilewright/layer.h"
#include "tilewright/plan.h"
#include "tilewright/windows.h"

namespace tilewright {

/// What version 2 of the block changes. Its LayerNorms come after the branches, so the layers need none:
///
///   y = x + norm(projection(attention(qkv(x))))
///   output = y + norm(second(activation(first(y))))
///
/// A score is the cosine of the angle between q and k, times its head's scale and the block's.
struct SwinVersion2 {
  TensorDesc head_scales{};  ///< [heads]
  TensorDesc norms{};        ///< [4,H]: gamma and beta after the attention, then after the MLP
  std::array<double, 2> eps{1e-5, 1e-5};
};

/// A whole Swin block, a few windows at a time, with no intermediate tensor:
///
///   y = x + projection(WindowAttention(qkv(x)))
///   output = y + second(activation(first(y)))
///
/// `qkv` and `first` carry the block's two LayerNorms. Each layer may be float or int8; attention and the residuals
/// are float32, and the last two layers are an Mlp. The plan keeps the layers, and runs on their instruction set.
struct SwinBlockConfig {
  TensorDesc x{};                    ///< a map of H channels. Every tensor may be of any float type
  Layer qkv{};                       ///< from H to 3H, in the order of SwinLnQkvQuant
  Layer projection{};                ///< from H to H
  Layer first{};                     ///< from H
  Layer second{};                    ///< to H, with no LayerNorm; it may be int8 only if the first is
  std::optional<TensorDesc> bias{};  ///< as in WindowAttention
  TensorDesc output{};               ///< a map like x; it may be the very same view
  std::int64_t heads = 1;
  MapSize size{};
  MapSize window{};               ///< of at most 65536 tokens
  MapSize shift{};                ///< from 0 to less than the padded size
  std::optional<double> scale{};  ///< of the scores; 1 / sqrt(H / heads) if not given
  bool roll_first = false;
  Activation activation = Activation::Kind::gelu;
  std::optional<SwinVersion2> version2{};  ///< with it, `scale` is 1 if not given
  double mask = -100;                      ///< added to the scores between tokens that the shift has brought together
};

struct SwinBlockArgs {
  ConstTensor x{};
  ConstTensor bias{};
  Tensor output{};
  ConstTensor head_scales{};  ///< these two are for version 2
  ConstTensor norms{};
};

/// One for the input of each layer, after its LayerNorm.
struct SwinBlockCalibrations {
  Calibration& qkv;
  Calibration& projection;
  Calibration& first;
  Calibration& second;
};

class SwinBlock : public Plan {
 public:
  explicit SwinBlock(const SwinBlockConfig& config);

  void run(const SwinBlockArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const SwinBlockArgs& args, const Threads& threads = {}) const;

  /// Runs a block of float layers, and shows each layer's input to its calibration.
  void observe(const SwinBlockArgs& args, const SwinBlockCalibrations& calibrations, const Threads& threads = {}) const;
};

}  // namespace tilewright
