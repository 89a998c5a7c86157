#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

template <class V>
class Winograd {
 public:
  static WinogradKernels kernels() {
    return {mix, interpolate_slices, mix_slices, multiply, {forward<2>, backward<2>}, {forward<4>, backward<4>}};
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;
  static constexpr float a = winograd_near;
  static constexpr float b = winograd_far;
  /// Sums start afresh after this many channels, which keeps a panel in the level 1 cache and the error small.
  static constexpr Index chunk = 64;

  TILEWRIGHT_INLINE static F load(const float* from) { return Float32<V>::load(from, All{}); }
  TILEWRIGHT_INLINE static void store(float* to, F value) { Float32<V>::store(to, value, All{}); }
  TILEWRIGHT_INLINE static F add_times(F x, float factor, F y) { return V::fma(V::splat(factor), y, x); }

  static void mix(const MixArgs& given) {
    const MixArgs args = given;
    with_constant<most_mixed>(args.inputs, [&](auto inputs) {
      constexpr int count = inputs();
      for (Index at = 0; at < args.vectors; ++at) {
        F values[count];
        TILEWRIGHT_UNROLL
        for (int j = 0; j < count; ++j) values[j] = load(args.from + j * args.from_pitch + at * lanes);
        for (Index i = 0; i < args.outputs; ++i) {
          const float* factors = args.matrix + i * count;
          F sum = values[0] * factors[0];
          TILEWRIGHT_UNROLL
          for (int j = 1; j < count; ++j) sum = add_times(sum, factors[j], values[j]);
          store(args.to + at * args.to_step + i * args.to_pitch, sum);
        }
      }
    });
  }

  /// The rows of two opposite points differ only in the sign of every other factor, and each row's last factor is 1.
  template <int count>
  TILEWRIGHT_INLINE static void evaluate_values(const F (&values)[count], const float* matrix, float* to, Index pitch) {
    constexpr int paired = 1 - count % 2;  // the first point that is not zero
    const auto every_other = [&](F sum, int row, int top, int bottom) TILEWRIGHT_LAMBDA {
      TILEWRIGHT_UNROLL
      for (int j = top; j >= bottom; j -= 2) sum = add_times(sum, matrix[row * count + j], values[j]);
      return sum;
    };
    if constexpr (paired == 1) store(to, every_other(values[count - 2], 0, count - 4, 0));
    TILEWRIGHT_UNROLL
    for (int row = paired; row < count - 1; row += 2) {
      const F same = every_other(values[count - 2], row, count - 4, paired);
      const F opposite = every_other(values[count - 3] * matrix[row * count + count - 3], row, count - 5, paired);
      store(to + row * pitch, same + opposite);
      store(to + (row + 1) * pitch, same - opposite);
    }
    store(to + (count - 1) * pitch, every_other(values[count - 1], count - 1, count - 3, paired));
  }

  static void interpolate_slices(const MixArgs& given) {
    const MixArgs args = given;
    with_constant<most_mixed - 3>(args.inputs - 3, [&](auto beyond) {
      constexpr int count = beyond() + 3;
      constexpr int paired = 1 - count % 2;
      constexpr int pairs = (count - 1) / 2;
      for (Index at = 0; at < args.vectors; ++at) {
        const auto get = [&](int j) TILEWRIGHT_LAMBDA { return load(args.from + j * args.from_pitch + at * lanes); };
        F halves[2][pairs];
        each_of<pairs>([&](int pair) TILEWRIGHT_LAMBDA {
          const F plus = get(paired + 2 * pair), minus = get(paired + 2 * pair + 1);
          halves[0][pair] = plus + minus;
          halves[1][pair] = plus - minus;
        });
        TILEWRIGHT_UNROLL
        for (int i = 0; i < count - 2; ++i) {
          const float* factors = args.matrix + i * count + paired;
          F sum = i == 0 ? halves[0][0] : halves[i % 2][0] * factors[0];
          TILEWRIGHT_UNROLL
          for (int pair = 1; pair < pairs; ++pair)
            sum = i == 0 ? sum + halves[0][pair] : add_times(sum, factors[2 * pair], halves[i % 2][pair]);
          if (i == 0 && paired == 1) sum += get(0);
          if (i == count - 3) sum += get(count - 1);
          store(args.to + at * args.to_step + i * args.to_pitch, sum);
        }
      }
    });
  }

  template <int count>
  [[gnu::noinline]] static void mix_some_slices(const MixSlicesArgs& given, auto which) {
    const MixSlicesArgs args = given;
    const auto or_else = [&](const float* values) TILEWRIGHT_LAMBDA {
      return values != nullptr ? Float32<V>::load(values, which) : V::splat(-0.0F);
    };
    const F bias = or_else(args.bias), scale = or_else(args.scale), offset = or_else(args.offset);
    // A row outside reads one inside, and is then cleared.
    const auto is_inside = [&](int j) TILEWRIGHT_LAMBDA { return j >= args.inside.begin && j < args.inside.end; };
    const bool clears = args.inside.end - args.inside.begin < count;
    Index starts[count];
    each_of<count>([&](int j)
                       TILEWRIGHT_LAMBDA { starts[j] = is_inside(j) ? (j - args.inside.begin) * args.from_pitch : 0; });
    for (Index at = 0; at < args.vectors; ++at) {
      const float* from = args.from + at * args.from_step;
      float* to = args.to + at * lanes;
      F values[count];
      each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = Float32<V>::load(from + starts[j], which); });
      if (args.scale != nullptr) {
        each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = (values[j] + bias) * scale + offset; });
        activate<V>(values, args.activation);
      }
      if (clears) each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = is_inside(j) ? values[j] : F{}; });
      if constexpr (count > 3) {
        if (args.matrix != nullptr) {
          evaluate_values(values, args.matrix, to, args.to_pitch);
          continue;
        }
      }
      each_of<count>([&](int j) TILEWRIGHT_LAMBDA { store(to + j * args.to_pitch, values[j]); });
    }
  }

  static void mix_slices(const MixSlicesArgs& args) {
    with_constant<most_mixed>(args.points, [&](auto points) {
      if constexpr (!V::has_masks) {
        if (args.channels == lanes) return mix_some_slices<points()>(args, All{});
      }
      mix_some_slices<points()>(args, V::part(args.channels));
    });
  }

  /// One axis of a tile, from pixels to points: get(i) reads and put(i, value) writes.
  template <int side>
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

  template <int side>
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

  template <int side>
  static void forward(const PlaneArgs& given) {
    constexpr int span = side + 2;
    constexpr Index stretch = 8;  // tiles whose columns are transformed together, so that overlaps are done once
    const PlaneArgs args = given;
    float* points = args.points;
    for (Index row = 0; row < args.tile_rows; ++row) {
      for (Index first = 0; first < args.tile_columns; first += stretch) {
        const Index tiles = smaller(stretch, args.tile_columns - first);
        const float* from = args.plane + row * side * args.line_pitch + first * side * lanes;
        F columns[stretch * side + 2][span];
        for (Index x = 0; x < tiles * side + 2; ++x) {
          evaluate<side>([&](int i) TILEWRIGHT_LAMBDA { return load(from + i * args.line_pitch + x * lanes); },
                         [&](int i, F value) TILEWRIGHT_LAMBDA { columns[x][i] = value; });
        }
        for (Index tile = 0; tile < tiles; ++tile, points += tile_pitch * lanes) {
          for (int y = 0; y < span; ++y) {
            evaluate<side>([&](int i) TILEWRIGHT_LAMBDA { return columns[tile * side + i][y]; },
                           [&](int i, F value) TILEWRIGHT_LAMBDA { store(points + (y * span + i) * lanes, value); });
          }
        }
      }
    }
  }

  template <int side>
  static void backward(const PlaneArgs& given) {
    constexpr int span = side + 2;
    const PlaneArgs args = given;
    const float* points = args.points;
    for (Index row = 0; row < args.tile_rows; ++row) {
      for (Index column = 0; column < args.tile_columns; ++column, points += tile_pitch * lanes) {
        float* to = args.plane + row * side * args.line_pitch + column * side * lanes;
        F lines[span][side];
        TILEWRIGHT_UNROLL
        for (int y = 0; y < span; ++y) {
          interpolate<side>([&](int i) TILEWRIGHT_LAMBDA { return load(points + (y * span + i) * lanes); },
                            [&](int i, F value) TILEWRIGHT_LAMBDA { lines[y][i] = value; });
        }
        TILEWRIGHT_UNROLL
        for (int x = 0; x < side; ++x) {
          interpolate<side>([&](int i) TILEWRIGHT_LAMBDA { return lines[i][x]; },
                            [&](int i, F value)
                                TILEWRIGHT_LAMBDA { store(to + i * args.line_pitch + x * lanes, value); });
        }
      }
    }
  }

  /// One chunk of one point's product, for some rows.
  struct Tile {
    const float* left;
    const float* panel;
    float* sums;
    Index block_pitch;
    Index depth;
    bool accumulate;
    const float* coming;  ///< the part of the next panel that this tile prefetches
    Index coming_step;
    Lookahead* lookahead;
  };

  template <int rows, int vectors>
  [[gnu::noinline]] static void multiply_tile(const Tile& tile) {
    constexpr Index pitch = tile_pitch * lanes;
    const float* panel = tile.panel;
    const float* coming = tile.coming;
    const Index coming_step = tile.coming_step;
    F sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int r = 0; r < rows; ++r) {
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = F{};
    }
    const float* block = tile.left;
    Index left = tile.depth;
    do {
      if (left % Lookahead::turn_steps < lanes) tile.lookahead->take_turn();
      const float* word = block;
      const float* end = word + smaller(lanes, left);
      do {
        F right[vectors];
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) right[v] = load(panel + v * lanes);
        __builtin_prefetch(coming, 0, 2);
        TILEWRIGHT_UNROLL
        for (int r = 0; r < rows; ++r) {
          const F value = V::splat(word[r * pitch]);
          TILEWRIGHT_UNROLL
          for (int v = 0; v < vectors; ++v) sums[r][v] = V::fma(value, right[v], sums[r][v]);
        }
        panel += vectors * lanes;
        coming += coming_step;
      } while (++word != end);
      block += tile.block_pitch;
      left -= lanes;
    } while (left > 0);

    float* const to = tile.sums;
    const Index block_pitch = tile.block_pitch;
    const bool accumulate = tile.accumulate;
    TILEWRIGHT_UNROLL
    for (int v = 0; v < vectors; ++v) {
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r) {
        float* at = to + v * block_pitch + r * pitch;
        store(at, accumulate ? sums[r][v] + load(at) : sums[r][v]);
      }
    }
  }

  static void multiply(const PointProductArgs& args) {
    with_constant<V::max_vectors>(args.vectors, [&](auto vectors) {
      constexpr int most = V::max_rows(vectors()) + (V::max_rows(vectors()) == 10 ? 2 : 0);
      constexpr Index width = vectors() * lanes;
      constexpr Index least_distance = 2048;
      const Index count = (args.rows + most - 1) / most;
      const Index low = args.rows / count;
      const Index higher = args.rows % count;
      const Index coming_step = smaller((width + count - 1) / count, cache_line / word_size);
      const float* panels = args.panels + args.channels.begin * width;
      for (Index point = 0, y = 0, x = 0; y < args.span; ++point, x = x + 1 < args.span ? x + 1 : 0, y += x == 0) {
        if (y < args.down.begin || y >= args.down.end || x < args.across.begin || x >= args.across.end) {
          for (Index row = 0; !args.accumulate && row < args.rows; ++row) {
            for (Index v = 0; v < vectors(); ++v)
              store(args.sums + v * args.block_pitch + (row * tile_pitch + point) * lanes, F{});
          }
          continue;
        }
        const float* panel = panels;
        panels += args.depth * width;
        for (Index first = args.channels.begin; first < args.channels.end; first += chunk) {
          const Index depth = smaller(chunk, args.channels.end - first);
          Tile tile{args.left + first / lanes * args.block_pitch + point * lanes,
                    panel,
                    args.sums + point * lanes,
                    args.block_pitch,
                    depth,
                    args.accumulate || first > args.channels.begin,
                    panel + (depth * width > least_distance ? depth * width : least_distance),
                    coming_step,
                    args.lookahead};
          for (Index index = 0; index < count; ++index) {
            const Index rows = low + (index < higher ? 1 : 0);
            with_constant<most>(rows, [&](auto height) { multiply_tile<height(), decltype(vectors)::value>(tile); });
            tile.left += rows * tile_pitch * lanes;
            tile.sums += rows * tile_pitch * lanes;
            tile.coming += depth * coming_step;
          }
          panel += depth * width;
        }
      }
    });
  }
};

}  // namespace
}  // namespace tilewright::detail
