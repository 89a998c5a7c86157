// What the operators on maps of tokens have in common.
#pragma once

#include <optional>
#include <string_view>

#include "ops/plan_impl.h"
#include "problem/attention.h"
#include "tilewright/windows.h"

namespace tilewright::detail {

Windows checked_windows(const MapSize& size, const MapSize& window, const MapSize& shift, bool roll_first);

/// For a config with those four fields.
Windows windows_of(const auto& config) {
  return checked_windows(config.size, config.window, config.shift, config.roll_first);
}

/// Throws unless `desc` is a batch of such maps, of a float type.
MapLayout checked_map(std::string_view name, const TensorDesc& desc, const Windows& windows);
/// The same for an output, whose batch and channels are known.
MapLayout checked_output_map(const TensorDesc& desc, const Windows& windows, Index batch, Index channels);

/// The head size.
Index checked_head_size(Index channels, Index heads);

AttentionProblem checked_attention(const Windows& windows, Index heads, Index head_size, std::optional<double> scale,
                                   const std::optional<TensorDesc>& bias);

}  // namespace tilewright::detail
