// Winograd's transforms in the plane, for tiles of `side` x `side` outputs.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

template <class V, int side>
class WinogradPlanes {
 public:
  static PlaneTransforms kernels() { return {forward, backward, weigh}; }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;
  static constexpr int span = side + 2;
  static constexpr float a = winograd_near;
  static constexpr float b = winograd_far;

  TILEWRIGHT_INLINE static F load(const float* from) { return Float32<V>::load(from, All{}); }
  TILEWRIGHT_INLINE static void store(float* to, F value) { Float32<V>::store(to, value, All{}); }
  TILEWRIGHT_INLINE static F add_times(F x, float factor, F y) { return V::fma(V::splat(factor), y, x); }

  /// Only the first and the last point can be without a weight.
  TILEWRIGHT_INLINE static bool is_live(int point, Range live) {
    return point == 0 ? live.begin == 0 : point < span - 1 || live.end == span;
  }

  /// One axis of a tile, from pixels to points: get(i) reads and put(i, value) writes.
  TILEWRIGHT_INLINE static void evaluate(const auto& get, const auto& put) {
    const F d0 = get(0), d1 = get(1), d2 = get(2), d3 = get(3);
    if constexpr (side == 2) {
      put(0, d2 - d0);
      put(1, d2 + d1);
      put(2, d2 - d1);
      put(3, d3 - d1);
    } else {
      const F d4 = get(4), d5 = get(5);
      const F near_even = add_times(d4, -b * b, d2), near_odd = add_times(d3, -b * b, d1);
      const F far_even = add_times(d4, -a * a, d2), far_odd = add_times(d3, -a * a, d1);
      put(0, add_times(add_times(d4, -(a * a + b * b), d2), a * a * b * b, d0));
      put(1, add_times(near_even, a, near_odd));
      put(2, add_times(near_even, -a, near_odd));
      put(3, add_times(far_even, b, far_odd));
      put(4, add_times(far_even, -b, far_odd));
      put(5, add_times(add_times(d5, -(a * a + b * b), d3), a * a * b * b, d1));
    }
  }

  TILEWRIGHT_INLINE static void interpolate(const auto& get, const auto& put) {
    const F m0 = get(0), m1 = get(1), m2 = get(2), m3 = get(3);
    const F near_even = m1 + m2, near_odd = m1 - m2;
    if constexpr (side == 2) {
      put(0, m0 + near_even);
      put(1, near_odd + m3);
    } else {
      const F m4 = get(4), m5 = get(5);
      const F far_even = m3 + m4, far_odd = m3 - m4;
      put(0, m0 + near_even + far_even);
      put(1, add_times(near_odd * a, b, far_odd));
      put(2, add_times(near_even * (a * a), b * b, far_even));
      put(3, add_times(add_times(m5, a * a * a, near_odd), b * b * b, far_odd));
    }
  }

  /// From three taps to points. Each value has Lagrange's divisor.
  TILEWRIGHT_INLINE static void weigh_taps(F g0, F g1, F g2, const auto& put) {
    const auto put_pair = [&](int point, double x, double divisor) TILEWRIGHT_LAMBDA {
      const F even = add_times(g0 * static_cast<float>(1 / divisor), static_cast<float>(x * x / divisor), g2);
      put(point, add_times(even, static_cast<float>(x / divisor), g1));
      put(point + 1, add_times(even, static_cast<float>(-x / divisor), g1));
    };
    if constexpr (side == 2) {
      put(0, -g0);
      put_pair(1, 1, 2);
    } else {
      constexpr double near = a * a, far = b * b;
      put(0, g0 * static_cast<float>(1 / (near * far)));
      put_pair(1, a, 2 * near * (near - far));
      put_pair(3, b, 2 * far * (far - near));
    }
    put(span - 1, g2);
  }

  static void forward(const PlaneArgs& given) {
    constexpr Index stretch = 8;  // tiles whose columns are transformed together, so that overlaps are done once
    const PlaneArgs args = given;
    for (Index row = 0; row < args.tile_rows; ++row) {
      for (Index first = 0; first < args.tile_columns; first += stretch) {
        const Index tiles = smaller(stretch, args.tile_columns - first);
        const float* from = args.plane + row * side * args.line_pitch + first * side * lanes;
        F lines[span][stretch * side + 2];
        for (Index x = 0; x < tiles * side + 2; ++x) {
          evaluate([&](int i) TILEWRIGHT_LAMBDA { return load(from + i * args.line_pitch + x * lanes); },
                   [&](int i, F value) TILEWRIGHT_LAMBDA { lines[i][x] = value; });
        }
        for (Index y = args.live.down.begin; y < args.live.down.end; ++y) {
          float* to = args.points + y * span * args.point_pitch + (row * args.tile_columns + first) * lanes;
          for (Index tile = 0; tile < tiles; ++tile, to += lanes) {
            evaluate([&](int i) TILEWRIGHT_LAMBDA { return lines[y][tile * side + i]; },
                     [&](int i, F value) TILEWRIGHT_LAMBDA {
                       if (is_live(i, args.live.across)) store(to + i * args.point_pitch, value);
                     });
          }
        }
      }
    }
  }

  static void backward(const PlaneArgs& given) {
    const PlaneArgs args = given;
    const float* points = args.points;
    for (Index row = 0; row < args.tile_rows; ++row) {
      for (Index column = 0; column < args.tile_columns; ++column, points += lanes) {
        float* to = args.plane + row * side * args.line_pitch + column * side * lanes;
        F lines[span][side];
        const float* line = points;
        TILEWRIGHT_UNROLL
        for (int y = 0; y < span; ++y, line += span * args.point_pitch) {
          asm("" : "+r"(line));  // or the compiler keeps every point's address on the stack
          interpolate([&](int i) TILEWRIGHT_LAMBDA { return load(line + i * args.point_pitch); },
                      [&](int i, F value) TILEWRIGHT_LAMBDA { lines[y][i] = value; });
        }
        TILEWRIGHT_UNROLL
        for (int x = 0; x < side; ++x) {
          interpolate([&](int i) TILEWRIGHT_LAMBDA { return lines[i][x]; },
                      [&](int i, F value) TILEWRIGHT_LAMBDA { store(to + i * args.line_pitch + x * lanes, value); });
        }
      }
    }
  }

  static void weigh(const WeighArgs& args) {
    args.down.end - args.down.begin == 3 && args.across.end - args.across.begin == 3 ? weigh_piece<true>(args)
                                                                                     : weigh_piece<false>(args);
  }

  template <bool is_whole>
  [[gnu::noinline]] static void weigh_piece(const WeighArgs& given) {
    const WeighArgs args = given;
    const Index width = args.vectors * lanes;
    const auto has = [](Range slots, int slot)
                         TILEWRIGHT_LAMBDA { return is_whole || (slot >= slots.begin && slot < slots.end); };
    const Index plane = (args.down.end - args.down.begin) * (args.across.end - args.across.begin) * width;
    for (Index channel = 0; channel < args.channels; ++channel) {
      for (Index lane = 0; lane < width; lane += lanes) {
        const float* from = args.taps + channel * args.depth_taps * plane + lane;
        F taps[9] = {};
        for (Index slice = 0; slice < args.depth_taps; ++slice) {
          each_of<9>([&](int tap) TILEWRIGHT_LAMBDA {
            if (!has(args.down, tap / 3) || !has(args.across, tap % 3)) return;
            taps[tap] = add_times(taps[tap], args.depth_factors[slice], load(from));
            from += width;
          });
        }
        F lines[span][3];
        each_of<3>([&](int x) TILEWRIGHT_LAMBDA {
          weigh_taps(taps[x], taps[3 + x], taps[6 + x], [&](int y, F value) TILEWRIGHT_LAMBDA { lines[y][x] = value; });
        });
        float* to = args.panels + channel * width + lane;
        each_of<span>([&](int y) TILEWRIGHT_LAMBDA {
          if (!is_whole && !is_live(y, args.live.down)) return;
          weigh_taps(lines[y][0], lines[y][1], lines[y][2], [&](int x, F value) TILEWRIGHT_LAMBDA {
            if (!is_whole && !is_live(x, args.live.across)) return;
            store(to, value);
            to += args.panel_pitch;
            asm("" : "+r"(to));
          });
        });
      }
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
