// The contracts of the Winograd kernels. Their channels come in blocks of one vector, and all pitches count floats.
#pragma once

#include <array>

#include "cpu/kernels/lookahead.h"
#include "tilewright/activation.h"

namespace tilewright::detail {

/// F(4,3) evaluates at 0, at these two and their negatives, and at infinity. In three dimensions they give a third of
/// the error of the usual 1 and 2. F(2,3) evaluates at 0, 1, -1 and infinity.
inline constexpr float winograd_near = 11.0F / 16;
inline constexpr float winograd_far = 1.5F;

/// Vectors from one tile's points to the next one's. It is odd so that tiles fall in different cache sets.
inline constexpr Index tile_pitch = 37;

inline constexpr Index most_mixed = 8;

/// Row i of `to` = the sum over j of matrix[i * inputs + j] * row j of `from`. Each row is `vectors` vectors, a step
/// apart. It may work in place.
struct MixArgs {
  const float* matrix;
  Index inputs;  ///< at most most_mixed
  Index outputs;
  const float* from;
  Index from_pitch;
  float* to;
  Index to_pitch;
  Index to_step;
  Index vectors;
};

/// Evaluates lines of float32 slices, read in place with their channels next to each other. Each value first becomes
/// activation((value + bias) * scale + offset), if there is a scale. Lanes past `channels` are zero. It may work in
/// place.
struct MixSlicesArgs {
  const float* matrix;  ///< WinogradMatrices::evaluate, whose symmetry it uses; null keeps the rows as they are
  Index points;         ///< at most most_mixed
  Range inside;         ///< the rows that are read, at least one; the others are zero
  const float* from;    ///< the first of those
  Index from_pitch;
  Index from_step;
  Index channels;  ///< at most a vector
  const float* bias;
  const float* scale;
  const float* offset;  ///< may be null
  Activation activation;
  float* to;
  Index to_pitch;
  Index vectors;
};

/// Between a plane of pixels and its tiles' points, in row-major order. Input tiles overlap by two pixels.
struct PlaneArgs {
  float* plane;
  Index line_pitch;
  float* points;
  Index tile_rows;
  Index tile_columns;
};

/// For each point: sums = left @ panel, where rows are tiles. A panel has `depth` steps of `vectors` vectors.
struct PointProductArgs {
  const float* left;
  const float* panels;
  float* sums;
  Index block_pitch;  ///< from one block of channels to the next, in `left` and in `sums`
  Index span;         ///< the points on each axis
  Range down;         ///< those that have a panel. The others' products are zero
  Range across;
  bool accumulate;
  Index rows;
  Index depth;
  Range channels;  ///< the steps that are summed; they start on a whole block
  Index vectors;   ///< at most those of Multiplier::max_columns
  Lookahead* lookahead;
};

struct PlaneTransforms {
  void (*forward)(const PlaneArgs&);
  void (*backward)(const PlaneArgs&);
};

struct WinogradKernels {
  void (*mix)(const MixArgs&);
  /// A mix by all of a WinogradMatrices::interpolate that has two inputs more than outputs.
  void (*interpolate)(const MixArgs&);
  void (*mix_slices)(const MixSlicesArgs&);
  void (*multiply)(const PointProductArgs&);
  PlaneTransforms side_2;
  PlaneTransforms side_4;
};

}  // namespace tilewright::detail
