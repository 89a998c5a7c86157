// The ways to compute a convolution, and the choice among them.
#pragma once

#include <memory>
#include <optional>

#include "cpu/conv/routine.h"
#include "cpu/conv/winograd_cut.h"

namespace tilewright::detail {

/// Chooses from the shapes of one batch item and the instruction set, and from nothing else.
std::unique_ptr<ConvRoutine> plan_conv3d(const ConvProblem& problem, const Kernels& kernels);

/// Any convolution, as a product.
std::unique_ptr<ConvRoutine> plan_direct_conv(const ConvProblem& problem, const Kernels& kernels);
const Multiplier& direct_multiplier(const ConvProblem& problem, const Kernels& kernels);
/// From this axis on, it multiplies padding like any input.
std::size_t first_axis_without_zones(const ConvProblem& problem);

/// Whether both volumes have contiguous lines, and nothing is fused that needs channels in the vector lanes.
bool has_plain_planes(const ConvProblem& problem);

/// One input and one output channel per group.
std::unique_ptr<ConvRoutine> plan_depthwise_conv(const ConvProblem& problem, const Kernels& kernels);

/// Channels first on both sides, at stride 1, with positions in the vector lanes.
bool suits_planar(const ConvProblem& problem);
std::unique_ptr<ConvRoutine> plan_planar_conv(const ConvProblem& problem, const Kernels& kernels);
/// How many positions follow each other in the lanes.
Index planar_positions(const ConvProblem& problem);

/// No weight: each output is its own input, or zero, before the fused layers.
std::unique_ptr<ConvRoutine> plan_identity(const ConvProblem& problem, const Kernels& kernels);
std::unique_ptr<ConvRoutine> plan_zeros(const ConvProblem& problem, const Kernels& kernels);

/// For a problem that suits_winograd(), with a tile of depth 1 unless the depth does too. WinogradWeights explains
/// `holds_points`.
std::unique_ptr<ConvRoutine> plan_winograd_conv(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile,
                                                bool holds_points);

}  // namespace tilewright::detail
