#pragma once

#include <array>
#include <vector>

#include "cpu/conv/routine.h"
#include "cpu/conv/winograd_cut.h"

namespace tilewright::detail {

/// One axis of a Winograd tile: outputs = interpolate @ ((evaluate @ inputs) * (weigh @ taps)). Matrices are row-major.
struct WinogradMatrices {
  using Matrix = std::array<float, most_mixed * most_mixed>;

  explicit WinogradMatrices(const WinogradCut& cut);

  Matrix evaluate{};          ///< points x points
  std::vector<Matrix> weigh;  ///< for each piece, its own points x its own taps
  Matrix interpolate{};       ///< outputs x points
};

/// One piece on each axis, at one depth point.
struct WinogradPass {
  Index point;
  PerAxis<std::size_t> pieces;
  Index plane_points;  ///< those that have a weight
  Index before;        ///< the same, in all earlier passes
};

/// The transformed weight. For each group, pass and panel of output channels, it has one *part*: the panels of the
/// pass's points.
class WinogradWeights final : public Packing {
 public:
  WinogradWeights(const ConvProblem& problem, const Kernels& kernels, const WinogradCuts& cuts);

  [[nodiscard]] std::string key() const override;
  [[nodiscard]] Index size() const override;
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override;

  [[nodiscard]] const WinogradMatrices& depth() const { return depth_; }
  [[nodiscard]] std::span<const WinogradPass> passes_at(Index point) const;
  /// The output channels in each panel but the last.
  [[nodiscard]] Index width() const { return width_; }
  [[nodiscard]] Index part_size(Index points, Index columns) const {
    return points * problem_.group_inputs * round_up(columns, lanes_) * word_size;
  }

  /// Returns a part from the packed weight, or makes it in `buffer`.
  const float* find(const ConvWorker& worker, Index group, const WinogradPass& pass, Range columns,
                    std::byte* buffer) const;

 private:
  [[nodiscard]] Index offset_of(Index group, const WinogradPass& pass, Index column) const;
  /// Writes a row of `columns`, in whole vectors, for each tap of the pass's pieces.
  void read_taps(std::byte* weight, Index group, const WinogradPass& pass, Index input, Range columns,
                 float* taps) const;
  /// From those rows, fills in one input channel of a part.
  void transform(const float* taps, const WinogradPass& pass, Index input, Index columns, std::byte* part) const;

  const ConvProblem& problem_;
  const WinogradCuts& cuts_;
  Isa isa_;
  Index lanes_;
  Index width_;
  WinogradMatrices depth_, height_, across_;
  std::vector<WinogradPass> passes_;  ///< by depth point
  Converter widen_;
  void (*mix_)(const MixArgs&);
};

}  // namespace tilewright::detail
