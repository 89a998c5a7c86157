#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/steps.h"

namespace tilewright::detail {
namespace {

template <class V>
class PointProducts {
 public:
  static void run(const PointProductArgs& args) {
    with_constant<V::max_vectors>(args.vectors, [&](auto vectors) {
      constexpr int most = V::max_rows(vectors());
      const Index count = (args.rows + most - 1) / most;
      with_constant<most>((args.rows + count - 1) / count,
                          [&](auto rows) { all_points<rows(), decltype(vectors)::value>(args, count); });
    });
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;

  struct Tile {
    const float* left;
    const float* panel;
    float* sums;
    Index left_pitch;
    Index block_pitch;
    Index depth;
    bool accumulate;
    const std::byte* coming;
    Index coming_step;
    Lookahead* lookahead;
  };

  /// Each point has `count` tiles, of `rows` or one fewer.
  template <int rows, int vectors>
  [[gnu::noinline]] static void all_points(const PointProductArgs& given, Index count) {
    const PointProductArgs args = given;
    const Range down = args.live.down, across = args.live.across;
    const Index higher = args.rows - count * (rows - 1);
    const Index steps = (down.end - down.begin) * (across.end - across.begin) * count * args.depth;
    Tile tile{nullptr,
              args.panels,
              nullptr,
              args.left_pitch,
              args.rows * lanes,
              args.depth,
              args.accumulate,
              reinterpret_cast<const std::byte*>(args.coming),
              smaller((args.coming_floats * word_size + steps - 1) / steps, 2 * cache_line),
              args.lookahead};
    for (Index y = 0; y < args.span; ++y) {
      for (Index x = 0; x < args.span; ++x) {
        tile.left = args.left + (y * args.span + x) * args.left_pitch;
        tile.sums = args.sums + (y * args.span + x) * args.sums_pitch;
        if (y < down.begin || y >= down.end || x < across.begin || x >= across.end) {
          for (Index at = 0; !args.accumulate && at < args.rows * vectors; ++at)
            Float32<V>::store(tile.sums + at * lanes, F{}, All{});
          continue;
        }
        for (Index index = 0; index < higher; ++index) multiply<rows, vectors>(tile);
        if constexpr (rows > 1) {
          for (Index index = higher; index < count; ++index) multiply<rows - 1, vectors>(tile);
        }
        tile.panel += args.panel_pitch;
      }
    }
  }

  template <int rows>
  TILEWRIGHT_INLINE static void prefetch_rows(const float* first) {
    constexpr Index line = cache_line / word_size;
    each_of<(rows * lanes + line - 1) / line>([&](int at) TILEWRIGHT_LAMBDA { __builtin_prefetch(first + at * line); });
  }

  /// It moves the tile on to the next rows.
  template <int rows, int vectors>
  TILEWRIGHT_INLINE static void multiply(Tile& tile) {
    const float* panel = tile.panel;
    F sums[rows][vectors];
    each_of<rows * vectors>([&](int at) TILEWRIGHT_LAMBDA { sums[at / vectors][at % vectors] = F{}; });
    each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA { prefetch_rows<rows>(tile.sums + v * tile.block_pitch); });
    const float* block = tile.left;
    const auto take_step = [&](Index step) TILEWRIGHT_LAMBDA {
      F right[vectors];
      each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA { right[v] = Float32<V>::load(panel + v * lanes, All{}); });
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        const F value = V::splat(block[step + r * lanes]);
        each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA { sums[r][v] = add_product<V>(sums[r][v], value, right[v]); });
      });
      panel += vectors * lanes;
    };
    const std::byte* coming = tile.coming;
    Index left = tile.depth;
    do {
      if (left % Lookahead::turn_steps < lanes) tile.lookahead->take_turn();
      prefetch_rows<rows>(block + tile.left_pitch);
      if (V::unrolled_steps > 1 && left >= lanes && 2 * tile.coming_step <= cache_line) {
        each_of<lanes>([&](int step) TILEWRIGHT_LAMBDA {
          if (step % 2 == 0) {
            __builtin_prefetch(coming, 0, 2);
            coming += 2 * tile.coming_step;
          }
          take_step(step);
        });
      } else {
        const auto take_all = [&](auto two_lines) TILEWRIGHT_LAMBDA {
          const Index end = smaller(lanes, left);
          Index step = 0;
          do {
            __builtin_prefetch(coming, 0, 2);
            if (two_lines) __builtin_prefetch(coming + cache_line, 0, 2);
            coming += tile.coming_step;
            take_step(step);
          } while (++step != end);
        };
        // A few rows use up more than a line of weights at each step.
        const bool is_fast = vectors * lanes * word_size > cache_line && tile.coming_step > cache_line;
        is_fast ? take_all(std::true_type()) : take_all(std::false_type());
      }
      block += tile.block_pitch;
      left -= lanes;
    } while (left > 0);
    tile.coming = coming;

    const auto each_sum = [&](const auto& visit) TILEWRIGHT_LAMBDA {
      each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA {
        each_of<rows>([&](int r)
                          TILEWRIGHT_LAMBDA { visit(tile.sums + v * tile.block_pitch + r * lanes, sums[r][v]); });
      });
    };
    if (tile.accumulate) each_sum([](float* at, F& sum) TILEWRIGHT_LAMBDA { sum += Float32<V>::load(at, All{}); });
    each_sum([](float* at, F sum) TILEWRIGHT_LAMBDA { Float32<V>::store(at, sum, All{}); });
    tile.left += rows * lanes;
    tile.sums += rows * lanes;
  }
};

}  // namespace
}  // namespace tilewright::detail
