// Attention within one window, one head at a time, on rows of float32.
#pragma once

#include "cpu/linear/layer.h"
#include "problem/attention.h"

namespace tilewright::detail {

class Attention {
 public:
  Attention(const Kernels& kernels, const AttentionProblem& problem);

  /// Of the scratch that the calls below share.
  [[nodiscard]] Index scratch_size() const { return size_; }
  /// Vector operations per window and head.
  [[nodiscard]] double work() const;
  /// The head size in whole vectors. That many floats of each row of v must be readable.
  [[nodiscard]] Index padded_head_size() const { return round_up(problem_.head_size, kernels_.lanes); }
  /// How many heads a task should take, of all those of `windows`.
  [[nodiscard]] Index heads_per_task(Index windows, Index most, int workers) const;

  struct Window {
    Index queries;
    bool masked;
    std::byte* scratch;
  };
  /// Lists a window's queries, which are all its tokens or only those that are not padding, and computes its masks.
  Window open(Index window, bool skips_padding, std::byte* scratch) const;

  /// q and `to` have a row per query, and k and v one per token. `bias` is the whole tensor, or null.
  void attend(const Window& window, const std::byte* bias, Index head, FloatRows q, FloatRows k, FloatRows v,
              FloatRows to, Lookahead* lookahead = nullptr) const;

 private:
  void multiply(FloatRows left, Index rows, Index steps, FloatRows right, Index columns, FloatRows to,
                std::byte* scratch, Lookahead* lookahead) const;
  void point_at_bias(const std::byte* bias, Index head, std::byte* scratch, SoftmaxArgs& args) const;

  const Kernels& kernels_;
  AttentionProblem problem_;
  Index tokens_;
  Index pitch_;  // of keys, scores and masks
  Index strip_;
  CopyKernel copy_;
  Converter widen_bias_;
  // Offsets in the scratch.
  Index keys_, scores_, totals_, bias_rows_, row_numbers_, masks_, query_tokens_, query_regions_, size_;
};

}  // namespace tilewright::detail
