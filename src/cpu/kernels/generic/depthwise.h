#pragma once

#include "cpu/kernels/generic/finish.h"

namespace tilewright::detail {
namespace {

/// One vector of depthwise_lines lines. Each input line is loaded once, for all the `span` taps that use it.
template <class V, int span>
TILEWRIGHT_INLINE void depthwise_tile(const DepthwiseArgs& args, const float* pixels, const float* weights, float* to,
                                      Index wanted) {
  using F = typename V::F;
  constexpr int lines = depthwise_lines;
  F sums[lines];
  TILEWRIGHT_UNROLL
  for (F& sum : sums) sum = F{};
  for (Index tap = 0; tap < args.taps; ++tap, weights += span * depthwise_width) {
    const float* line = pixels + args.tap_starts[tap];
    F weight[span];
    TILEWRIGHT_UNROLL
    for (int k = 0; k < span; ++k) weight[k] = Float32<V>::load(weights + k * depthwise_width, All{});
    TILEWRIGHT_UNROLL
    for (int y = 0; y < lines + span - 1; ++y, line += args.line_pitch) {
      F value = Float32<V>::load(line, All{});
      V::hide(value);  // or the compiler loads it again for each tap
      TILEWRIGHT_UNROLL
      for (int k = 0; k < span; ++k) {
        if (y - k >= 0 && y - k < lines) sums[y - k] = V::fma(value, weight[k], sums[y - k]);
      }
    }
  }
  TILEWRIGHT_UNROLL
  for (int y = 0; y < lines; ++y, to += args.sums_pitch) {
    if (y == wanted) break;
    Float32<V>::store(to, sums[y] + (args.accumulate ? Float32<V>::load(to, All{}) : V::splat(args.bias)), All{});
  }
}

template <class V>
void depthwise(const DepthwiseArgs& given) {
  const DepthwiseArgs args = given;
  with_constant<depthwise_span>(args.span, [&](auto span) {
    for (Index line = 0; line < args.lines; line += depthwise_lines) {
      for (Index column = args.columns; column-- > 0;) {
        args.lookahead->take_turn();
        for (Index lane = depthwise_width; (lane -= V::lanes) >= 0;) {
          depthwise_tile<V, span()>(
              args, args.pixels + line * args.line_pitch + column * args.column_pitch + lane, args.weights + lane,
              args.sums + line * args.sums_pitch + column * depthwise_width + lane, args.lines - line);
        }
      }
    }
  });
}

template <class V>
class DepthwiseSlice {
 public:
  static void run(const DepthwiseSliceArgs& args) {
    with_constant<7>(args.across.taps, [&](auto span) {
      args.across.stride == 1 ? all_tiles<span(), 1>(args) : all_tiles<span(), 2>(args);
    });
  }

 private:
  using F = typename V::F;
  static constexpr int pixels = depthwise_pixels;

  /// An input line that an output line reads, and where the weights of its first tap lie.
  struct Row {
    const float* pixels;
    Index weights;
  };

  struct Tile {
    const Row* rows;
    const Row* end;
    Index first;      ///< the offset in a row of the first pixel, which may lie outside it
    Index pitch;      ///< of the pixels
    unsigned inside;  ///< a bit for each pixel
    const float* weights;
    Index tap_pitch;
    const DepthwiseSliceArgs& args;
    Index lane;
    Index addend;  ///< offsets of the first pixel
    Index to;
    Index outputs;
  };

  template <int span, int stride>
  static void all_tiles(const DepthwiseSliceArgs& args) {
    constexpr int reach = (pixels - 1) * stride + span;
    const Index tap_pitch = args.down.taps * depthwise_width;
    Row rows[most_depthwise_taps];
    for (Index line = 0; line < args.down.outputs; ++line) {
      Row* end = rows;
      for (Index slice = 0; slice < args.depth_taps; ++slice) {
        for (Index tap = 0; args.slices[slice] != nullptr && tap < args.down.taps; ++tap) {
          const Index y = args.down.first + line * args.down.stride + tap * args.down.dilation;
          if (y >= 0 && y < args.down.extent)
            *end++ = {args.slices[slice] + y * args.down.pitch, slice * span * tap_pitch + tap * depthwise_width};
        }
      }
      for (Index left = 0; left < args.across.outputs; left += pixels) {
        const Index first = args.across.first + left * stride;
        const auto before = [&](Index x) { return (1U << smaller(reach, x > first ? x - first : 0)) - 1; };
        Tile tile{rows,
                  end,
                  first * args.across.pitch,
                  args.across.pitch,
                  before(args.across.extent) & ~before(0),
                  args.weights,
                  tap_pitch,
                  args,
                  0,
                  line * args.addend.line + left * args.addend.pixel,
                  line * args.to.line + left * args.to.pixel,
                  args.across.outputs - left};
        for (Index lane = 0; lane < args.channels; lane += V::lanes, tile.first += V::lanes) {
          args.lookahead->take_turn();
          tile.lane = lane;
          tile.weights =
              args.weights + lane / depthwise_width * args.depth_taps * span * tap_pitch + lane % depthwise_width;
          if (lane + V::lanes > args.channels) {
            one_tile<span, stride, true>(tile, V::part(args.channels - lane));
          } else if (tile.inside + 1 == 1U << reach && tile.outputs >= pixels) {
            one_tile<span, stride, false>(tile, All{});
          } else {
            one_tile<span, stride, true>(tile, All{});
          }
        }
      }
    }
  }

  /// Each pixel is loaded once, for all the taps of its line that use it.
  template <int span, int stride, bool at_edge>
  [[gnu::noinline]] static void one_tile(const Tile& tile, auto which) {
    const Index pitch = tile.pitch;
    const unsigned inside = tile.inside;
    F sums[pixels][1];
    each_of<pixels>([&](int x) TILEWRIGHT_LAMBDA { sums[x][0] = F{}; });
    for (const Row* row = tile.rows; row != tile.end; ++row) {
      F weight[span];
      TILEWRIGHT_UNROLL
      for (int k = 0; k < span; ++k)
        weight[k] = Float32<V>::load(tile.weights + row->weights + k * tile.tap_pitch, All{});
      const float* from = row->pixels;
      Index offset = tile.first;
      TILEWRIGHT_UNROLL
      for (int x = 0; x < (pixels - 1) * stride + span; ++x, offset += pitch) {
        asm volatile("" : "+r"(offset));  // or the compiler keeps every pixel's on the stack
        if (at_edge && (inside >> x & 1) == 0) continue;
        F value = Float32<V>::load(from + offset, which);
        V::hide(value);
        TILEWRIGHT_UNROLL
        for (int k = 0; k < span; ++k) {
          if (x >= k && (x - k) % stride == 0 && x - k < pixels * stride)
            sums[(x - k) / stride][0] = V::fma(value, weight[k], sums[(x - k) / stride][0]);
        }
      }
    }
    const Finishing& finishing = tile.args.finishing;
    const auto each_sum = [&, outputs = tile.outputs](auto* at, Index step, const auto& visit) TILEWRIGHT_LAMBDA {
      each_of<pixels>([&](int x) TILEWRIGHT_LAMBDA {
        if (!at_edge || x < outputs) visit(at + x * step, sums[x][0]);
      });
    };
    finish_tile<V>(sums, finishing.epilogue, tile.lane, [&]() TILEWRIGHT_LAMBDA {
      if (finishing.addend == nullptr) return;
      each_sum(finishing.addend + tile.addend + tile.lane, tile.args.addend.pixel,
               [&](const float* at, F& sum) TILEWRIGHT_LAMBDA { sum += Float32<V>::load(at, which); });
    });
    each_sum(finishing.to + tile.to + tile.lane, tile.args.to.pixel,
             [&](float* at, F sum) TILEWRIGHT_LAMBDA { Float32<V>::store(at, sum, which); });
  }
};

}  // namespace
}  // namespace tilewright::detail
