// The routines of the Swin operators. Every problem is valid.
#pragma once

#include <functional>
#include <memory>

#include "core/routine.h"
#include "cpu/swin/attention.h"
#include "problem/swin_block.h"
#include "tilewright/swin_ln_qkv_quant.h"

namespace tilewright::detail {

/// The operands are in the order of SwinLnQkvQuantArgs. With a float weight, the three scales are left out.
std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x,
                                     const Kernels& kernels);

/// The operands are q, k, v, the bias and the output.
std::unique_ptr<Routine> plan_window_attention(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv,
                                               const MapLayout& output, const Kernels& kernels);

/// The operands are x, the bias and the output.
class BlockRoutine : public Routine {
 public:
  using Observer = std::function<void(BlockProblem::Position, const ConstTensor& input)>;

  [[nodiscard]] virtual const BlockProblem& problem() const = 0;
  /// The observer, if not empty, is called on the calling thread. The layers are then float.
  virtual void observe(const Operands& operands, Workspace workspace, const Threads& threads,
                       const Observer& observer) const = 0;
};

std::unique_ptr<BlockRoutine> plan_block(const BlockProblem& problem);

}  // namespace tilewright::detail
