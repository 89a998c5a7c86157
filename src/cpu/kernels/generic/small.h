#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/steps.h"

namespace tilewright::detail {
namespace {

template <class V, bool left_is_column_major = false>
class SmallProducts {
 public:
  static void run(const SmallArgs& args) {
    if constexpr (!left_is_column_major) {
      if (args.left_is_column_major) return SmallProducts<V, true>::run(args);
    }
    if constexpr (HasHalf<V>) {
      if (args.columns <= lanes / 2) return SmallProducts<typename V::Half, left_is_column_major>::run(args);
    }
    constexpr Index widest = V::max_vectors * lanes;
    // Each tile of rows crosses all whole strips of columns, so that a shallow product writes along its lines.
    for (Index column = 0, strips = 0; column < args.columns; column += strips * widest) {
      const Index columns = smaller(widest, args.columns - column);
      strips = (args.columns - column) / columns;
      with_constant<V::max_vectors>((columns + lanes - 1) / lanes, [&](auto vectors) {
        constexpr int most = V::max_rows(vectors()) < 8 ? V::max_rows(vectors()) : 8;
        const Index count = (args.rows + most - 1) / most;
        const Index low = args.rows / count;
        const Index higher = args.rows - low * count;
        const auto some_tiles = [&](Index first, Index rows, Index tiles) {
          with_constant<most>(rows, [&](auto height) {
            all_products<height(), decltype(vectors)::value>(args, first, tiles, column, columns, strips);
          });
        };
        if (higher > 0) some_tiles(0, low + 1, higher);
        some_tiles(higher * (low + 1), low, count - higher);
      });
    }
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;

  template <int rows, int vectors>
  [[gnu::noinline]] static void all_products(const SmallArgs& given, Index first_row, Index tiles, Index column,
                                             Index columns, Index strips) {
    const SmallArgs args = given;
    // While it crosses the strips, a tile fetches the left rows of the next, if they are dense.
    const Index round_bytes = rows * V::unrolled_steps * word_size;
    const Index step = args.left.row == args.depth ? smaller((round_bytes + strips - 1) / strips, cache_line) : 0;
    const auto each_tile = [&](Index last, auto which) TILEWRIGHT_LAMBDA {
      for (Index product = 0; product < args.count; ++product) {
        for (Index row = first_row; row < first_row + tiles * rows; row += rows) {
          const float* left =
              args.left.data + product * args.left.matrix + row * (left_is_column_major ? 1 : args.left.row);
          Lookahead::Stream coming{reinterpret_cast<const std::byte*>(step > 0 ? left + rows * args.depth : left),
                                   step};
          for (Index at = column; at < column + strips * columns; at += columns) {
            if constexpr (left_is_column_major)
              coming = down_the_columns(left + rows, args.left.row, (at - column) / columns);
            tile<rows, vectors>(args, left, args.right.data + product * args.right.matrix + at,
                                args.to.data + product * args.to.matrix + row * args.to.row + at, last, which, coming);
          }
        }
      }
    };
    // The last vector moves back to overlap its neighbour, where it has one.
    if (vectors > 1 || args.columns >= lanes) return each_tile(columns - lanes, All{});
    if constexpr (vectors == 1) each_tile(0, V::part(columns));
  }

  /// The next lines of a column-major left side, whose columns the first few strips share.
  TILEWRIGHT_INLINE static Lookahead::Stream down_the_columns(const float* end, Index pitch, Index strip) {
    if (strip >= V::unrolled_steps) return {reinterpret_cast<const std::byte*>(end - 1), 0};
    return {reinterpret_cast<const std::byte*>(end + cache_line / word_size + strip * pitch),
            V::unrolled_steps * pitch * word_size};
  }

  /// Its last vector starts at column `last`, and has the lanes `which`.
  template <int rows, int vectors>
  TILEWRIGHT_INLINE static void tile(const SmallArgs& args, const float* left, const float* right, float* to,
                                     Index last, auto which, Lookahead::Stream& coming) {
    F sums[rows][vectors];
    each_of<rows * vectors>([&](int at) TILEWRIGHT_LAMBDA { sums[at / vectors][at % vectors] = F{}; });
    // Three rows share a pointer, which leaves registers for the rest.
    constexpr int shared = 3;
    const float* bases[(rows + shared - 1) / shared];
    each_of<(rows + shared - 1) / shared>([&](int i)
                                              TILEWRIGHT_LAMBDA { bases[i] = left + i * shared * args.left.row; });
    const auto take_step = [&](Index step) TILEWRIGHT_LAMBDA {
      F values[vectors];
      each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA {
        values[v] =
            v + 1 < vectors ? Float32<V>::load(right + v * lanes, All{}) : Float32<V>::load(right + last, which);
      });
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        const F value = V::splat(left_is_column_major ? left[r] : bases[r / shared][r % shared * args.left.row + step]);
        each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA { sums[r][v] = add_product<V>(sums[r][v], value, values[v]); });
      });
      right += args.right.row;
      if constexpr (left_is_column_major) left += args.left.row;
    };
    take_steps<V>(0, args.depth, take_step, [&]() TILEWRIGHT_LAMBDA {
      if constexpr (vectors == V::max_vectors) coming.fetch();
    });
    each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
      each_of<vectors - 1>([&](int v) TILEWRIGHT_LAMBDA { Float32<V>::store(to + v * lanes, sums[r][v], All{}); });
      Float32<V>::store(to + last, sums[r][vectors - 1], which);
      to += args.to.row;
    });
  }
};

}  // namespace
}  // namespace tilewright::detail
