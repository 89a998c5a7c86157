// Resampling a scan to another grid, as scipy.ndimage.zoom does with mode "nearest": the edge voxels continue without
// end, and nothing is smoothed first. Resample is the layer for networks; these are for volumes of few channels, and
// for scores on their way to labels.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "tilewright/plan.h"

namespace tilewright {

/// The most voxels along an axis, and the most classes.
inline constexpr std::int64_t max_zoom_extent = 1 << 24;

enum class Interpolation : std::uint8_t {
  nearest,        ///< a position halfway between two voxels takes the later one
  nearest_floor,  ///< it takes the earlier one
  linear,
  cubic,  ///< the spline through the voxels. It can overshoot their range, and spreads a NaN over 13 voxels each way
};

/// Says that the tensors hold only some slices along the first axis, so that a scan can pass through in pieces.
struct ZoomPart {
  std::int64_t input_begin = 0;   ///< of the slices given, which must include all that the outputs are made from
  std::int64_t input_extent = 0;  ///< of the whole
  std::int64_t output_begin = 0;
  std::int64_t output_extent = 0;
};

/// Where n inputs become m outputs, output k lies at input (k + 1/2) * n / m - 1/2.
struct ZoomGrid {
  std::array<Interpolation, 3> methods{Interpolation::linear, Interpolation::linear, Interpolation::linear};
  bool align_corners = false;  ///< it lies at k * (n - 1) / (m - 1)
  std::optional<ZoomPart> part{};
};

/// The tensors are [D,H,W] or [C,D,H,W], with any strides, and each of any float type. If no method blends voxels, both
/// may instead be of one integer type of up to 32 bits.
struct ZoomConfig {
  TensorDesc input{};
  TensorDesc output{};
  ZoomGrid grid{};
  Isa isa = Isa::automatic;
};

struct ZoomArgs {
  ConstTensor input{};
  Tensor output{};
};

class Zoom : public Plan {
 public:
  explicit Zoom(const ZoomConfig& config);

  void run(const ZoomArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ZoomArgs& args, const Threads& threads = {}) const;
};

/// Zooms each class's scores and gives each voxel a label, without ever holding the zoomed scores. The label is that of
/// the first class with the highest score. A NaN counts as minus infinity.
struct ZoomLabelsConfig {
  TensorDesc input{};                  ///< [C,D,H,W], of any float type; fastest as float32 with the classes innermost
  TensorDesc output{};                 ///< [D,H,W], of uint8, int16, uint16 or int32
  ZoomGrid grid{};                     ///< not cubic
  std::vector<std::int64_t> labels{};  ///< one for each class; if empty, its number
  /// The classes are regions that may overlap. The label is that of the last with a positive score, or else 0.
  bool regions = false;
  Isa isa = Isa::automatic;
};

class ZoomLabels : public Plan {
 public:
  explicit ZoomLabels(const ZoomLabelsConfig& config);

  void run(const ZoomArgs& args, Workspace workspace, const Threads& threads = {}) const;
  void run(const ZoomArgs& args, const Threads& threads = {}) const;
};

}  // namespace tilewright
