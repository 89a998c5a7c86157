#pragma once

#include <array>

#include "cpu/conv/algorithms.h"

namespace tilewright::detail {

/// One axis of a Winograd tile: outputs = interpolate @ ((evaluate @ inputs) * (weigh @ taps)). Matrices are row-major.
struct WinogradAxis {
  using Matrix = std::array<float, most_mixed * most_mixed>;

  /// Three taps, unless there is one output; then the taps are summed as they are.
  WinogradAxis(Index outputs_per_tile, Index tap_count);

  Index outputs;
  Index taps;
  Index points;
  Matrix evaluate{};     ///< points x points
  Matrix weigh{};        ///< points x taps
  Matrix interpolate{};  ///< outputs x points
};

/// The transformed weight. For each group, depth point and panel of output channels, it has one *part*: the panels of
/// all the plane's points.
class WinogradWeights final : public Packing {
 public:
  WinogradWeights(const ConvProblem& problem, const Kernels& kernels, WinogradTile tile);

  [[nodiscard]] std::string key() const override;
  [[nodiscard]] Index size() const override;
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override;

  [[nodiscard]] const WinogradAxis& depth() const { return depth_; }
  [[nodiscard]] Index plane_points() const { return plane_.points * plane_.points; }
  /// The output channels in each panel but the last.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Index part_size(Index columns) const {
    return plane_points() * problem_.group_inputs * round_up(columns, lanes_) * word_size;
  }

  /// Returns a part from the packed weight, or makes it in `buffer`.
  const float* find(const ConvWorker& worker, Index group, Index point, Range columns, std::byte* buffer) const;

 private:
  [[nodiscard]] Index offset_of(Index group, Index point, Index column) const;
  /// Fills in some input channels of the parts of some depth points, which lie as in the packed weight.
  void transform(std::byte* weight, Index group, Range points, Range inputs, Range columns, std::byte* to) const;

  const ConvProblem& problem_;
  Isa isa_;
  Index lanes_;
  Index width_;
  WinogradAxis depth_;
  WinogradAxis plane_;
  Axis taps_;
  Converter widen_;
  void (*mix_)(const MixArgs&);
};

}  // namespace tilewright::detail
