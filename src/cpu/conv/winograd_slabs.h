// The input of a box of Winograd tiles, evaluated along the depth.
#pragma once

#include "cpu/conv/volumes.h"
#include "cpu/conv/winograd_cut.h"

namespace tilewright::detail {

/// Some tiles of one phase.
struct WinogradBox {
  [[nodiscard]] Index layers() const { return tiles[batch_axis].size() * tiles[depth_axis].size(); }
  [[nodiscard]] Index plane_tiles() const { return tiles[height_axis].size() * tiles[width_axis].size(); }

  ConvBox tiles;
  PerAxis<Index> phase;
};

/// There is one *slab* for each depth point. It has a plane of vectors for each depth piece and pair of strands, each
/// block of channels, and each *layer*, which is a tile along the batch and the depth. Pitches count floats.
struct Slabs {
  /// With room for `blocks` of each layer.
  Slabs(const WinogradCuts& cuts, const PerAxis<Index>& box, Index blocks, Index lanes);

  [[nodiscard]] float* plane(Index point, Index block, Index layer) const {
    return data + point * slab_pitch + (block * layers + layer) * plane_pitch;
  }

  float* data = nullptr;
  Index layers;
  Index line_pitch;
  Index plane_pitch;
  Index slab_pitch;
};

class SlabGather {
 public:
  /// `evaluate` is the depth's matrix.
  SlabGather(const ConvProblem& problem, const ConvInput& input, const WinogradCuts& cuts, const float* evaluate,
             const Kernels& kernels);

  [[nodiscard]] Index blocks() const { return blocks_; }
  /// Where the blocks of a depth piece and a pair of strands begin.
  [[nodiscard]] Index first_block(std::size_t piece, Index down, Index across) const {
    return ((static_cast<Index>(piece) * cuts_[2].strands + down) * cuts_[3].strands + across) * blocks_;
  }

  void operator()(const ConvWorker& worker, const WinogradBox& box, Range channels, const Slabs& slabs) const;

 private:
  /// Those that one piece of one layer reads. The ones outside `points` are zero.
  struct Slices {
    Range points;
    std::array<Index, most_mixed> offsets;  ///< from points.begin on
    bool is_even;                           ///< whether they are evenly spaced
  };

  /// One strand across a plane.
  struct Strand {
    Range needed;  ///< the rest reaches no live point
    Range inside;  ///< the rest of that is zero
    Index first;   ///< the input position at inside.begin
  };

  /// A strand along the width, and where its pixels lie.
  struct Line {
    Strand pixels;
    std::array<ConvInput::Stretch, widest_winograd_box + most_mixed> stretches;
    std::size_t count;
  };

  [[nodiscard]] Slices slices_of(const WinogradBox& box, Index layer, const WinogradCut::Piece& piece) const;
  [[nodiscard]] Strand strand_of(const WinogradBox& box, SlidingAxis axis, Index strand) const;
  [[nodiscard]] bool reads_in_place(const Slices& slices, const Line& line) const;
  /// Fills one line of every slab, for one block of channels, or several if it reads in place. `offset` is the line's
  /// in the input.
  void evaluate_line(const ConvWorker& worker, const Slices& slices, Index offset, const Line& line, Range channels,
                     float* to, const Slabs& slabs) const;
  void clear(float* line, Range pixels, Index pitch) const;

  const ConvProblem& problem_;
  const ConvInput& input_;
  const WinogradCuts& cuts_;
  const float* matrix_;
  void (*kernel_)(const MixSlicesArgs&);
  Index lanes_;
  Index blocks_;
};

}  // namespace tilewright::detail
