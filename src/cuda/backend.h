// What the operators ask of the GPU. Every problem is valid, and operands are in the order that the CPU takes them.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "core/routine.h"

namespace tilewright {

struct SwinLnQkvQuantConfig;

namespace detail {

struct AttentionProblem;
struct ConvProblem;
struct MapLayout;
struct MatmulProblem;
struct TransDataProblem;
struct Windows;

namespace gpu {

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, bool tf32);
std::unique_ptr<Routine> plan_conv3d(const ConvProblem& problem, bool tf32);
std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem);
std::unique_ptr<Routine> plan_ln_qkv(const SwinLnQkvQuantConfig& config, const Windows& windows, const MapLayout& x);
std::unique_ptr<Routine> plan_window_attention(const AttentionProblem& problem, const std::array<TensorDesc, 3>& qkv,
                                               const MapLayout& output);

/// Calls `body` with device memory that stays valid for the work which it queues on `stream`.
void with_workspace(std::size_t size, Stream stream, const std::function<void(Workspace)>& body);

}  // namespace gpu
}  // namespace detail
}  // namespace tilewright
