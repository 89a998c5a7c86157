// What the operators on volumes have in common.
#pragma once

#include <functional>
#include <string>

#include "ops/plan_impl.h"
#include "problem/conv.h"

namespace tilewright::detail {

inline Dims dims_of(const Size3& size) { return {size[0], size[1], size[2]}; }

/// For a stride, a dilation or a padding. The upper limit keeps its products with a box's extents within 64 bits.
void check_steps(std::string_view parameter, const Size3& values, Index least);
void check_format(std::string_view parameter, Format format, Format blocked);

/// Throws if the mode cannot take that much from an axis of that extent.
void check_padding(PadMode mode, Index before, Index after, Index extent);

/// Throws unless a tensor is [N,C] followed by one to three spatial axes.
void check_spatial(std::string_view name, const TensorDesc& desc);
/// [N,C,...] as [N,C,D,H,W], in which the missing axes come first and have an extent of 1.
TensorDesc as_volume(const TensorDesc& desc);
/// Likewise a parameter of a tensor with that many spatial axes. A missing axis gets `neutral`.
Size3 per_axis(std::string_view parameter, const Sizes& values, int axes, Index neutral);
/// The reverse, for a shape.
Dims with_rank(const Dims& volume, int rank);

struct StoredVolume {
  const TensorDesc& desc;
  Format format;
  const Dims& shape;  ///< logical
};

/// The logical shape of an input that must have `channels`, because of what `reason` says. It is asked only on failure.
Dims input_shape(const TensorDesc& input, Format format, Index channels, const std::function<std::string()>& reason);

VolumeLayout volume_layout(std::string_view name, const StoredVolume& volume);

/// A problem with its input, output and activation checked and filled in.
ConvProblem volume_problem(const StoredVolume& input, const StoredVolume& output, const Activation& activation);

std::optional<ConvProblem::Bias> bias_of(const std::optional<TensorDesc>& bias, Index channels);

void check_statistics(std::string_view name, const TensorDesc& statistics, const Dims& volume);
void check_affine(const std::optional<TensorDesc>& gamma, const std::optional<TensorDesc>& beta, double eps,
                  Index channels);
/// Checks a norm of a volume of that logical shape, and returns it with its number of groups spelled out.
Norm checked_norm(Norm norm, const Dims& volume);

}  // namespace tilewright::detail
