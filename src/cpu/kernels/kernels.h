// The contract of every vector kernel, and the table that holds one instruction set's kernels.
//
// Kernels see pointers and strides, never layouts. They keep no state, allocate nothing and touch no byte outside the
// elements described. An element's result never depends on its position in a call, which is what makes results the same
// for any split into tiles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/integers.h"
#include "cpu/kernels/labels.h"
#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/streaming.h"
#include "cpu/kernels/unpacked.h"
#include "cpu/kernels/winograd.h"
#include "tilewright/activation.h"
#include "tilewright/dtype.h"
#include "tilewright/machine.h"

namespace tilewright::detail {

/// Copies a rows x columns block, converting each element. Strides count elements and may take any value.
struct CopyArgs {
  const void* from;
  Index from_row;
  Index from_column;
  void* to;
  Index to_row;
  Index to_column;
  Index rows;
  Index columns;
  Index layers = 1;  ///< so many blocks, evenly spaced
  Index from_layer = 0;
  Index to_layer = 0;
};
using CopyKernel = void (*)(const CopyArgs&);

/// Copies bytes. Whole cache lines are written past the caches, which spares reading them first. Other threads may miss
/// the writes until this one has made a call with `is_last`.
using StreamKernel = void (*)(const std::byte* from, std::byte* to, Index bytes, bool is_last);

/// Whether rows that are so many bytes apart fall in very few sets of the level 1 cache.
[[gnu::always_inline]] constexpr bool rows_collide(Index bytes) { return bytes % 2048 == 0; }

/// Splits the rows of a matrix into blocks of columns, padded with zeros, or joins such blocks. A block's rows follow
/// each other. Distances are in bytes.
struct ColumnBlockArgs {
  const std::byte* from;
  std::byte* to;
  Index pitch;  ///< of the whole rows
  Index width;  ///< of a block: 32 or 64
  Index block_pitch;
  Index bytes;  ///< of a whole row
  Index rows;
  Index zero_rows;  ///< that splitting writes after them
  Index band;       ///< rows of one block that are taken before those of the next
  Index layers;     ///< so many matrices, evenly spaced
  Index from_layer;
  Index to_layer;
};
using ColumnBlockKernel = void (*)(const ColumnBlockArgs&);

/// Multiply kernels work in 32-bit words. One *step* along the summed axis takes one word from each side: a float32, a
/// pair of bfloat16 or int16, or four bytes.
inline constexpr Index word_size = 4;

/// No Multiplier has more columns, or more vectors of them.
inline constexpr Index widest_panel = 64;
inline constexpr int most_vectors = 4;
/// In a register tile of Kernels::half_panels.
inline constexpr int most_half_panel_rows = 4;

/// The rows of a product's left side. Row r consists of `segments` stretches of `steps` words, and stretch s starts at
/// word start(r) + segment_starts[s]. Segments let a convolution read its taps in place.
struct LeftRows {
  const void* data = nullptr;
  Index pitch = 0;                    ///< start(r) = r * pitch ...
  const Index* row_starts = nullptr;  ///< ... or row_starts[r], if given
  Index steps = 0;
  Index segments = 1;
  const Index* segment_starts = nullptr;  ///< null for one segment at 0
  const Index* segment_steps = nullptr;   ///< where each begins in the panel; null if they follow each other
};

/// result = activation((sums + bias) * scale + offset + addend). The pointers are per column and may be null.
struct Epilogue {
  [[nodiscard]] bool is_empty() const {
    return bias == nullptr && scale == nullptr && offset == nullptr && activation.kind == Activation::Kind::none;
  }
  [[nodiscard]] Epilogue from(Index column) const {
    const auto moved = [column](const float* values) { return values == nullptr ? nullptr : values + column; };
    return {moved(static_cast<const float*>(bias)), moved(scale), moved(offset), activation};
  }

  const void* bias = nullptr;  ///< of the sums' type
  const float* scale = nullptr;
  const float* offset = nullptr;
  Activation activation{};
};

/// How a kernel turns float32 sums into results while they are in registers, with the bits of a FinishKernel.
struct Finishing {
  Epilogue epilogue;    ///< its values can be read in whole vectors
  const float* addend;  ///< may be null, or the same rows as `to`
  float* to;
  Index pitch = 0;  ///< of both, unless their rows' starts are listed
};

/// The same for int32 sums in whole vectors: (sums + bias) * scale, as float32 or float16.
struct Dequantizing {
  [[nodiscard]] Dequantizing from(Index row, Index column, Index lanes) const {
    return {epilogue.from(column), type, adds, vectors + divide(column, lanes).whole, row_starts, row_pitch,
            first_row + row};
  }

  Epilogue epilogue;  ///< a scale, and at most a bias besides
  DType type = DType::f32;
  bool adds = false;                    ///< to the float32 results that are there
  std::byte* const* vectors = nullptr;  ///< where each vector of columns goes, plus for each row ...
  const Index* row_starts = nullptr;    ///< ... these bytes, if given ...
  Index row_pitch = 0;                  ///< ... or else its number times this
  Index first_row = 0;
};

/// sums = left @ panel, or sums += that. A *panel* holds one word per column for each step, with the columns padded to
/// whole vectors. Each sum starts at zero and takes its steps in order.
struct MultiplyArgs {
  LeftRows left;
  const void* panel;
  Index panel_pitch;  ///< columns from step to step
  void* sums;         ///< float32 or int32
  Index sums_pitch;
  Index rows;
  Index columns;  ///< at most Multiplier::max_columns
  bool accumulate;
  bool distant_sums;        ///< the sums are unlikely to be in a near cache
  Lookahead* lookahead;     ///< may be null
  void* rounded = nullptr;  ///< if given, the new sums go here as Multiplier::rounded_type, and not to `sums`
  Index rounded_pitch = 0;
  const Dequantizing* dequantizing = nullptr;  ///< for integers; if given, the new sums go there, and not to `sums`
  const Finishing* finishing = nullptr;        ///< the same for floats
  // For floats, and a left side that has row_starts: those of other rows, in place of their pitches.
  const Index* sums_starts = nullptr;
  const Index* addend_starts = nullptr;
  const Index* to_starts = nullptr;
};

/// Builds panel steps from row-major bfloat16 or int8, padding with zeros. `width` is a whole number of vectors.
struct InterleaveArgs {
  const void* from;
  Index pitch;
  Index rows;
  Index columns;
  void* panel;
  Index width;
};

/// Without VNNI, x86 adds the products of elements 2k and 2k + 1 of the summed axis in 16 bits. That cannot saturate if
/// the magnitude of the sum of those two weights is at most this.
inline constexpr int largest_pair_sum = 128;

/// The kernels for products of one input type.
struct Multiplier {
  DType left_type;     ///< of gathered rows. u8 stands for int8 plus 128
  DType right_type;    ///< of panels
  DType rounded_type;  ///< what the kernel can round its sums to; int32 for none
  int group;           ///< elements per word
  int max_columns;
  void (*multiply)(const MultiplyArgs&);
  void (*interleave)(const InterleaveArgs&);  ///< null when group is 1
  /// If not null, each panel starts with one more step, which this fills in from the `steps` that follow it. It holds
  /// the sums' starting values, which cancel the 128 added to the left side.
  void (*write_header)(void* panel, Index steps, Index width);
  /// Runs the multiply instructions in registers and returns the number of operations done.
  double (*spin)(Index rounds);
};

/// Applies an epilogue and rounds once to the kernel's output type. `to` may be `sums` if its elements have 32 bits.
struct FinishArgs {
  const void* sums;
  Index sums_pitch;
  bool integer;  ///< the sums are int32, not float32
  Epilogue epilogue;
  const float* addend;  ///< may be null
  Index addend_pitch;
  void* to;
  Index to_pitch;
  Index rows;
  Index columns;
  const float* quant_scale = nullptr;  ///< per column; only for Kernels::requantize
  const float* quant_offset = nullptr;
};
using FinishKernel = void (*)(const FinishArgs&);

inline constexpr Index depthwise_width = 16;
inline constexpr Index depthwise_lines = 8;
inline constexpr Index depthwise_span = 5;

/// Multiplies lane by lane, over a plane of lines x columns. Each column and each row of weights is depthwise_width
/// floats. An output is the sum over taps t and k < span of weights row t * span + k times the pixels at
/// tap_starts[t], k lines down, and then plus `bias`. Lines are read up to a multiple of depthwise_lines. A line's last
/// column may run into the following lines of `sums`, which are written after it.
struct DepthwiseArgs {
  const float* pixels = nullptr;
  Index lines = 0;
  Index line_pitch = 0;
  Index columns = 0;
  Index column_pitch = 0;
  const Index* tap_starts = nullptr;
  Index taps = 0;
  Index span = 0;  ///< at most depthwise_span
  const float* weights = nullptr;
  float bias = 0;
  float* sums = nullptr;
  Index sums_pitch = 0;
  bool accumulate = false;  ///< add what `sums` hold, in place of the bias
  Lookahead* lookahead = nullptr;
};
using DepthwiseKernel = void (*)(const DepthwiseArgs&);

inline constexpr Index most_depthwise_taps = 512;
inline constexpr int depthwise_pixels = 8;

/// A depthwise convolution of one slice of outputs, which reads its input in place. The results have a row for each
/// output.
struct DepthwiseSliceArgs {
  /// Output i reads the inputs first + i * stride + tap * dilation. Those outside the extent are left out.
  struct Along {
    Index first, outputs, stride, taps, dilation, extent, pitch;
  };

  struct Pitches {
    Index line, pixel;
  };

  const float* const* slices;  ///< under each depth tap; null for one outside
  Index depth_taps;
  Along down;
  Along across;  ///< of up to 7 taps, at stride 1 or 2 and dilation 1
  Index channels;
  const float* weights;  ///< for each depthwise_width channels, a row per tap in the order depth, width, height
  Finishing finishing;
  Pitches addend;
  Pitches to;
  Lookahead* lookahead;  ///< takes a turn for each tile of depthwise_pixels and one vector
};
using DepthwiseSliceKernel = void (*)(const DepthwiseSliceArgs&);

/// The planar kernel may read this many floats past the last position.
inline constexpr Index planar_overrun = 64;

inline constexpr Index most_staged_steps = 64;

/// to[row][position] = the sum over steps s of weights[s][row] * pixels[starts[s] + position], and then plus bias[row].
struct PlanarArgs {
  const float* pixels = nullptr;
  const Index* starts = nullptr;
  Index steps = 0;
  bool stages = false;  ///< copy each tile's pixels first, with no overrun; for up to most_staged_steps
  const float* weights = nullptr;
  Index weights_pitch = 0;
  const float* bias = nullptr;     ///< may be null
  const float* earlier = nullptr;  ///< if given, these rows are added in place of the bias
  Index earlier_pitch = 0;
  DType type = DType::f32;  ///< of `to`: any float type
  void* to = nullptr;
  Index to_pitch = 0;
  Index rows = 0;
  Index positions = 0;
  bool streams = false;  ///< the rows are float32, start on cache lines, and are written past the caches
  Lookahead* lookahead = nullptr;
};
using PlanarKernel = void (*)(const PlanarArgs&);

/// For each column: a value near its mean, and the sums of the differences from that and of their squares.
struct MomentsArgs {
  const float* from;
  Index pitch;
  Index rows;
  Index columns;
  float* pivots;
  float* sums;
  float* squares;
};
using MomentsKernel = void (*)(const MomentsArgs&);

/// Makes the left side of a product: LayerNorm if there is a gamma, then quantisation if the result is of integers.
struct NormalizeArgs {
  const float* from = nullptr;
  Index from_pitch = 0;
  const float* const* from_rows = nullptr;  ///< if given, in place of those two
  const float* gamma = nullptr;
  const float* beta = nullptr;
  const float* quant_scale = nullptr;
  const float* quant_offset = nullptr;
  float eps = 0;
  void* to = nullptr;  ///< of a Multiplier's left_type
  Index to_pitch = 0;
  bool* finite = nullptr;  ///< if given, receives per row whether its statistics are finite
  Index rows = 0;
  Index columns = 0;
  bool centres = true;        ///< false takes the mean as zero, which is RMS norm
  bool eps_is_least = false;  ///< see ChannelNormConfig
};
using NormalizeKernel = void (*)(const NormalizeArgs&);

/// Replaces each row by softmax(row * scale + its row of the bias + its row of the masks). Rows of scores and masks are
/// padded to whole vectors. The bias and the masks may be null.
struct SoftmaxArgs {
  float* scores = nullptr;
  Index pitch = 0;  ///< of the masks too
  Index rows = 0;
  Index columns = 0;
  float scale = 1;
  const float* bias = nullptr;
  Index bias_pitch = 0;
  const std::int32_t* bias_rows = nullptr;
  const float* masks = nullptr;
  const std::int32_t* mask_rows = nullptr;
};
using SoftmaxKernel = void (*)(const SoftmaxArgs&);

struct Kernels {
  Isa isa;
  int lanes;  ///< 32-bit lanes per vector

  Multiplier f32;   ///< also serves float16 and mixed types, which the gather widens
  Multiplier bf16;  ///< the same as f32 where there is no bfloat16 instruction
  Multiplier i8;
  /// Faster than i8, but exact only for a right side within largest_pair_sum. All null where it would gain nothing.
  Multiplier bounded_i8{};
  /// The bits of f32 from panels of float16, for so few rows that reading the panels takes the time. It may be all
  /// null.
  Multiplier half_panels{};

  /// Equal types copy bits. Other pairs: 16-bit floats to and from f32; f32 to i8, rounded and saturated; and i8 to i16
  /// or to u8 (plus 128).
  CopyKernel (*copy)(DType from, DType to);
  StreamKernel stream = nullptr;  ///< null where no store bypasses the caches
  ColumnBlockKernel split_columns;
  ColumnBlockKernel join_columns;
  /// For the float types, i8 and i32.
  FinishKernel (*finish)(DType to);
  /// From int32 sums to an int8 Multiplier's left_type, quantising after the activation. There is no offset or addend.
  FinishKernel (*requantize)(DType to);
  NormalizeKernel (*normalize)(DType to);
  SoftmaxKernel softmax;
  SmallKernel small;
  ThinKernels (*thin)(DType many);
  MomentsKernel moments;
  BlendKernel blend;
  CombineKernel combine;
  SignedSumKernel signed_sum;
  AddWeightedKernel add_weighted;
  WinnersKernel winners;
  ContendersKernel contenders;
  DepthwiseKernel depthwise;
  DepthwiseSliceKernel depthwise_slice;
  PlanarKernel planar;
  WinogradKernels winograd;
};

// Each is defined in its own directory, compiled with that instruction set's flags. Call one only if the CPU has it.
Kernels portable_kernels();
Kernels avx2_kernels();
Kernels avx512_kernels();
Kernels neon_kernels();
Multiplier neon_dot_multiplier();
Multiplier avx2_vnni_multiplier();
Multiplier avx512_vnni_multiplier();
Multiplier avx512_bf16_multiplier();

}  // namespace tilewright::detail
