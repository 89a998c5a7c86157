// How one axis of any small kernel becomes filters of up to three taps at stride 1, which all share Winograd's points.
//
// With a dilation, the outputs of a tile lie on a *lattice*, and each *phase* of it has tiles of its own. With a
// stride, the taps fall into *strands*, each of which reads evenly spaced inputs. A strand is cut into *pieces* of up
// to three taps. A shorter piece has no weight at infinity, or at zero either, and those points are skipped. So for
// four outputs, three taps at stride 2 take 5 + 4 multiplies, and five taps take 6 + 5.
#pragma once

#include <span>

#include "cpu/kernels/winograd.h"
#include "problem/conv.h"

namespace tilewright::detail {

class WinogradCut {
 public:
  struct Piece {
    Index strand;
    Index skipped;  ///< taps of its strand that come before it
    Index taps;
    Index slot;    ///< of its first tap, in a filter of three
    Range points;  ///< where it has a weight
  };

  /// The kernel has at most most_mixed taps. With one output in a tile they are one piece, and are summed as they are.
  WinogradCut(const ConvAxis& given, Index tile);

  [[nodiscard]] std::span<const Piece> pieces() const { return {pieces_.data(), piece_count_}; }
  /// Multiplies for each tile.
  [[nodiscard]] Index products() const;
  [[nodiscard]] Index phases() const { return std::min(lattice, axis.output); }
  /// In the longest phase.
  [[nodiscard]] Index tiles() const { return ceil_div(ceil_div(axis.output, lattice), outputs); }
  [[nodiscard]] Index first_tap(const Piece& piece) const { return piece.strand + piece.skipped * tap_step; }
  [[nodiscard]] Index taps_of(Index strand) const { return ceil_div(axis.kernel - strand, tap_step); }
  /// The input position under a strand's first tap, for the first output of a tile.
  [[nodiscard]] Index first_input(Index phase, Index tile, Index strand) const {
    return (phase + tile * outputs * lattice) * axis.stride + strand * axis.dilation - axis.padding;
  }
  /// The real outputs in some tiles. What only the rest would read counts as zero, so that a NaN there does no harm.
  [[nodiscard]] Index outputs_in(Index phase, Range some) const {
    return std::min(some.end * outputs, ceil_div(axis.output - phase, lattice)) - some.begin * outputs;
  }
  /// Which of the positions first + i * step, for i in `wanted`, lie inside the input.
  [[nodiscard]] Range inside(Index first, Range wanted) const;

  /// In a plane, a strand's inputs come after this many unused ones.
  [[nodiscard]] Index lead(Index strand) const { return taps_of(strand) == 1 ? 1 : 0; }
  /// Where a piece's first tile starts in its strand's plane.
  [[nodiscard]] Index origin(const Piece& piece) const { return lead(piece.strand) + piece.skipped - piece.slot; }

  ConvAxis axis;
  Index outputs;
  Index points;
  Index lattice = 1;   ///< from one output of a tile to the next
  Index step;          ///< from one input of a strand to the next
  Index tap_step = 1;  ///< likewise for its taps
  Index strands = 1;
  Index halo = 2;  ///< what a plane has beyond its tiles

 private:
  std::array<Piece, most_mixed> pieces_{};
  std::size_t piece_count_ = 0;
};

/// The outputs of one tile. A depth of 1 sums the depth taps directly.
struct WinogradTile {
  Index depth;
  Index side;  ///< 2 or 4
};
inline constexpr Index deepest_winograd_tile = most_mixed - 2;

/// Whether tiles can have several outputs along it.
bool suits_winograd(const ConvAxis& axis);
bool suits_winograd(const ConvProblem& problem);

/// All axes of a problem that suits_winograd().
struct WinogradCuts {
  WinogradCuts(const ConvProblem& problem, WinogradTile tile);

  [[nodiscard]] const WinogradCut& operator[](std::size_t axis) const { return axes[axis]; }
  [[nodiscard]] Index pieces(std::size_t axis) const { return std::ssize(axes[axis].pieces()); }
  [[nodiscard]] Index pieces() const { return pieces(depth_axis) * pieces(height_axis) * pieces(width_axis); }
  [[nodiscard]] Index products() const { return axes[1].products() * axes[2].products() * axes[3].products(); }
  [[nodiscard]] Index phases() const { return axes[1].phases() * axes[2].phases() * axes[3].phases(); }
  [[nodiscard]] Index plane_points() const { return axes[height_axis].points * axes[width_axis].points; }
  /// The planes that a block of channels has at one depth point.
  [[nodiscard]] Index planes() const { return pieces(depth_axis) * axes[2].strands * axes[3].strands; }
  [[nodiscard]] PerAxis<Index> tile() const { return {1, axes[1].outputs, axes[2].outputs, axes[3].outputs}; }
  /// The tiles on each axis that one task takes. A `small` box has half as many, and is as wide.
  [[nodiscard]] PerAxis<Index> box(bool small) const;

  PerAxis<WinogradCut> axes;
};

/// In outputs.
inline constexpr Index widest_winograd_box = 32;
/// More output channels per task would repeat the input's transform less, but take more memory.
inline constexpr Index most_winograd_columns = 256;

/// Whether a task spends so little on its weights that a small box, which suits a small level 2 cache, can be faster.
inline bool is_light(const ConvProblem& problem, bool holds_points) {
  return holds_points && problem.group_inputs * problem.outputs() * problem.taps() <= 1'000'000;
}

}  // namespace tilewright::detail
