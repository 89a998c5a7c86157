#pragma once

#include <optional>

#include "tilewright/plan.h"
#include "tilewright/windows.h"

namespace tilewright {

/// For each window and head, softmax(q @ k^T * scale + bias + mask) @ v, in float32. The results are written to the
/// map, with the heads joined, the shift undone and the padding dropped. No tensor of scores or masks exists.
///
/// The mask is -100 between two tokens if, on some axis, just one of them is in the last `shift` places of the padded,
/// rolled map. Padding tokens are not masked. Both rules are those of the model libraries.
struct WindowAttentionConfig {
  TensorDesc q{};  ///< each [B*windows,heads,window tokens,head size]. Every tensor may be of any float type
  TensorDesc k{};
  TensorDesc v{};
  std::optional<TensorDesc> bias{};  ///< [heads,window tokens,window tokens], or that with a leading 1
  TensorDesc output{};               ///< a map of heads * head size channels
  MapSize size{};
  MapSize window{};               ///< of at most 65536 tokens
  MapSize shift{};                ///< from 0 to less than the padded size
  std::optional<double> scale{};  ///< 1 / sqrt(head size) if not given
  bool roll_first = false;
  Isa isa = Isa::automatic;
};

struct WindowAttentionArgs {
  ConstTensor q{};
  ConstTensor k{};
  ConstTensor v{};
  ConstTensor bias{};
  Tensor output{};
};

class WindowAttention : public Plan {
 public:
  explicit WindowAttention(const WindowAttentionConfig& config);

  /// [B,tokens,H]. Only q, size, window and shift are read.
  static Dims output_shape(const WindowAttentionConfig& config);

  void run(const WindowAttentionArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const WindowAttentionArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
