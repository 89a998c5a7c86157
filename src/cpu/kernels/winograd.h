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

/// Sums start afresh after this many input channels, which keeps a panel in the level 1 cache and the error small.
inline constexpr Index winograd_chunk = 64;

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
/// activation((value + bias) * scale + offset), if there is a scale. Lanes past `channels` are finite. It may work in
/// place.
struct MixSlicesArgs {
  const float* matrix;  ///< WinogradMatrices::evaluate, whose symmetry it uses; null keeps the rows as they are
  Index points;         ///< at most most_mixed
  Range inside;         ///< the rows that are read, at least one; the others are zero
  const float* from;    ///< the first of those
  Index from_pitch;
  Index from_step;
  Index channels;
  const float* bias;
  const float* scale;
  const float* offset;  ///< may be null
  Activation activation;
  float* to;
  Index to_pitch;
  Index block_pitch;  ///< in `to`, from one vector of channels to the next
  Index pixels;
};

/// The points of a plane that have a weight. The others' products are zero.
struct LivePoints {
  Range down;
  Range across;
};

/// Between a plane of pixels and its tiles' points. Both are in row-major order, and at each point the tiles' vectors
/// follow each other. Input tiles overlap by two pixels.
struct PlaneArgs {
  float* plane;
  Index line_pitch;
  float* points;
  Index point_pitch;
  Index tile_rows;
  Index tile_columns;
  LivePoints live;  ///< only these are written by a forward transform
};

/// From the taps of a piece of the kernel to a panel for each live point, at one depth point.
struct WeighArgs {
  const float* taps;  ///< for each of `channels`, a row of `vectors` for each tap, in row-major order
  const float* depth_factors;
  Index depth_taps;
  Range down;  ///< the slots that have a tap, in a filter of three
  Range across;
  LivePoints live;
  Index channels;
  Index vectors;
  float* panels;
  Index panel_pitch;
};

/// For each point: sums = left @ panel, where rows are tiles. At a point, `left` and `sums` have a vector for each row
/// of one block of channels, and then for those of the next. A panel has `depth` steps of `vectors` vectors.
struct PointProductArgs {
  const float* left;
  Index left_pitch;  ///< from point to point, like the other two
  const float* panels;
  Index panel_pitch;
  float* sums;
  Index sums_pitch;
  Index span;  ///< the points on each axis
  LivePoints live;
  bool accumulate;
  Index rows;
  Index depth;
  Index vectors;        ///< at most those of Multiplier::max_columns
  const float* coming;  ///< weights to prefetch meanwhile, at any address
  Index coming_floats;
  Lookahead* lookahead;
};

struct PlaneTransforms {
  void (*forward)(const PlaneArgs&);
  void (*backward)(const PlaneArgs&);
  void (*weigh)(const WeighArgs&);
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
