// The vectors are rows of the block's channels: the two gammas and betas, the gains of q and of k, and zeros.
#include "cpu/swin/version2.h"

#include <cmath>

namespace tilewright::detail {
namespace {

enum Row { query_gains = 4, key_gains, zeros, row_count };

/// The libraries divide by a length of at least this.
constexpr double least_length = 1e-12;

}  // namespace

Version2Norms::Version2Norms(const Kernels& kernels, const BlockProblem& problem)
    : given_(problem.version2.value_or(SwinVersion2())),
      heads_(problem.attention.heads),
      head_size_(problem.attention.head_size),
      channels_(problem.x.channels),
      widen_scales_(kernels.copy(given_.head_scales.dtype, DType::f32)),
      widen_norms_(kernels.copy(given_.norms.dtype, DType::f32)),
      normalize_(kernels.normalize(DType::f32)),
      add_(kernels.finish(DType::f32)) {}

Index Version2Norms::size() const { return round_up(row_count * channels_ * word_size, cache_line); }

void Version2Norms::read(const std::byte* head_scales, const std::byte* norms, float* vectors) const {
  widen_norms_({norms, given_.norms.strides[0], given_.norms.strides[1], vectors, channels_, 1, 4, channels_});
  float* gains = vectors + query_gains * channels_;
  widen_scales_({head_scales, given_.head_scales.strides[0], 0, gains, head_size_, 1, heads_, head_size_});
  // An RMS norm leaves a length of the root of the head's size.
  const auto unit = static_cast<float>(1 / std::sqrt(static_cast<double>(head_size_)));
  for (Index at = 0; at < channels_; ++at) gains[at] *= unit;
  std::fill_n(vectors + key_gains * channels_, channels_, unit);
  std::fill_n(vectors + zeros * channels_, channels_, 0.0F);
}

void Version2Norms::scale_head(const float* vectors, FloatRows projected, Index rows, Index head) const {
  for (const Index column : {head * head_size_, channels_ + head * head_size_}) {
    float* values = projected.at(0, column).data;
    normalize_({.from = values,
                .from_pitch = projected.pitch,
                .gamma = vectors + query_gains * channels_ + column,
                .beta = vectors + zeros * channels_,
                .eps = static_cast<float>(least_length * least_length / static_cast<double>(head_size_)),
                .to = values,
                .to_pitch = projected.pitch,
                .rows = rows,
                .columns = head_size_,
                .centres = false,
                .eps_is_least = true});
  }
}

void Version2Norms::add_branch(const float* vectors, std::size_t number, FloatRows branch, Index rows,
                               FloatRows x) const {
  const float* gamma = vectors + 2 * static_cast<Index>(number) * channels_;
  normalize_({.from = branch.data,
              .from_pitch = branch.pitch,
              .gamma = gamma,
              .beta = gamma + channels_,
              .eps = static_cast<float>(given_.eps[number]),
              .to = branch.data,
              .to_pitch = branch.pitch,
              .rows = rows,
              .columns = channels_});
  add_({branch.data, branch.pitch, false, {}, x.data, x.pitch, x.data, x.pitch, rows, channels_});
}

}  // namespace tilewright::detail
