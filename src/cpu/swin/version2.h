// The norms that version 2 of the block adds.
#pragma once

#include "cpu/linear/layer.h"
#include "problem/swin_block.h"

namespace tilewright::detail {

class Version2Norms {
 public:
  Version2Norms(const Kernels& kernels, const BlockProblem& problem);

  /// The bytes of the vectors, which the calls below read.
  [[nodiscard]] Index size() const;
  void read(const std::byte* head_scales, const std::byte* norms, float* vectors) const;

  /// Gives one head's keys the length 1, and its queries that of its scale. The rows are q, k and v.
  void scale_head(const float* vectors, FloatRows projected, Index rows, Index head) const;
  /// x += LayerNorm(branch). The MLP's is branch number 1.
  void add_branch(const float* vectors, std::size_t number, FloatRows branch, Index rows, FloatRows x) const;

 private:
  SwinVersion2 given_;
  Index heads_;
  Index head_size_;
  Index channels_;
  CopyKernel widen_scales_;
  CopyKernel widen_norms_;
  NormalizeKernel normalize_;
  FinishKernel add_;
};

}  // namespace tilewright::detail
