// A transpose between a few planes and dense pixels, such as an image's colours. The compiler finds the shuffles.
#pragma once

#include "cpu/kernels/generic/vector.h"

namespace tilewright::detail {
namespace {

template <class T>
class Interleave {
 public:
  /// The source's columns and the destination's rows are dense.
  static bool fits(const CopyArgs& args) {
    return (args.columns <= most && args.to_row == args.columns && args.rows >= fewest_pixels) ||
           (args.rows <= most && args.from_column == args.rows && args.columns >= fewest_pixels);
  }

  [[gnu::noinline]] static void run(const CopyArgs args) {
    with_constant<most - 1>(smaller(args.rows, args.columns) - 1, [&](auto others) {
      for (Index layer = 0; layer < args.layers; ++layer) {
        const auto* from = static_cast<const Element*>(args.from) + layer * args.from_layer;
        auto* to = static_cast<Element*>(args.to) + layer * args.to_layer;
        constexpr int planes = others() + 1;
        args.rows > args.columns ? join<planes>(from, args.from_column, to, args.rows)
                                 : split<planes>(from, to, args.to_row, args.columns);
      }
    });
  }

 private:
  using Element [[gnu::may_alias]] = T;
  static constexpr int most = sizeof(T) == word_size ? 3 : 4;
  static constexpr Index fewest_pixels = 64;

  template <int planes>
  TILEWRIGHT_INLINE static void join(const Element* from, Index pitch, Element* to, Index pixels) {
#pragma omp simd
    for (Index at = 0; at < pixels; ++at) {
      TILEWRIGHT_UNROLL
      for (int plane = 0; plane < planes; ++plane) to[at * planes + plane] = from[plane * pitch + at];
    }
  }

  template <int planes>
  TILEWRIGHT_INLINE static void split(const Element* from, Element* to, Index pitch, Index pixels) {
#pragma omp simd
    for (Index at = 0; at < pixels; ++at) {
      TILEWRIGHT_UNROLL
      for (int plane = 0; plane < planes; ++plane) to[plane * pitch + at] = from[at * planes + plane];
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
