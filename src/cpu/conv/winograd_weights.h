#pragma once

#include <array>
#include <vector>

#include "cpu/conv/routine.h"
#include "cpu/conv/winograd_cut.h"

namespace tilewright::detail {

/// The depth axis of a Winograd tile: outputs = interpolate @ ((evaluate @ inputs) * (weigh @ taps)). Matrices are
/// row-major.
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
  LivePoints live;
  Index points;         ///< those that are live
  Index points_before;  ///< in all earlier passes
  Index taps;           ///< that it reads
  Index taps_before;    ///< equal for passes that read the same taps
};

/// The weight, as a *part* for each group, pass and panel of output channels. A part is taken in chunks of input
/// channels. It holds either a panel for each point, or only the taps, which passes share and transform as they run.
/// That is an eighth of the bytes for a cube of three taps, and gives the same bits.
class WinogradWeights final : public Packing {
 public:
  WinogradWeights(const ConvProblem& problem, const Kernels& kernels, const WinogradCuts& cuts, bool holds_points);

  [[nodiscard]] std::string key() const override;
  [[nodiscard]] Index size() const override;
  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override;

  [[nodiscard]] const WinogradMatrices& depth() const { return depth_; }
  [[nodiscard]] std::span<const WinogradPass> passes_at(Index point) const;
  /// The output channels in each panel but the last.
  [[nodiscard]] Index width() const { return width_; }
  /// The bytes that find() needs.
  [[nodiscard]] Index buffer_size() const;

  struct Chunk {
    Index group;
    const WinogradPass& pass;
    Range columns;  ///< one panel
    Range inputs;
  };
  /// Sets the panels, which are in the packed weight or are made in `buffer`, and the weights that come after them.
  void find(const ConvWorker& worker, const Chunk& chunk, std::byte* buffer, PointProductArgs& args) const;

 private:
  [[nodiscard]] Index panel_pitch(Index inputs, Index columns) const;
  /// In floats, of one point or tap, for the first `inputs` and the first `columns`.
  [[nodiscard]] Index unit_size(Index inputs, Index columns) const;
  [[nodiscard]] Index offset_of(const Chunk& chunk) const;
  void read_taps(std::byte* weight, const Chunk& chunk, float* taps) const;
  void weigh(const Chunk& chunk, const float* taps, float* panels, Index pitch) const;
  /// Calls visit(some of the chunk, its taps, its offset in a panel), for a few input channels at a time.
  template <class Visit>
  void for_each_few(std::byte* weight, const Chunk& chunk, const Visit& visit) const;

  const ConvProblem& problem_;
  const WinogradCuts& cuts_;
  Isa isa_;
  Index lanes_;
  Index width_;
  bool holds_points_;
  WinogradMatrices depth_;
  std::vector<WinogradPass> passes_;  ///< by depth point
  Index taps_ = 0;                    ///< that any pass reads
  Converter widen_;
  void (*weigh_)(const WeighArgs&);
};

}  // namespace tilewright::detail
