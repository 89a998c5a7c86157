#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

template <class V>
class SmallProducts {
 public:
  static void run(const SmallArgs& args) {
    if constexpr (HasHalf<V>) {
      if (args.columns <= lanes / 2) return SmallProducts<typename V::Half>::run(args);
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
    const Index last = columns - (vectors - 1) * lanes;
    const auto each_tile = [&](auto which) TILEWRIGHT_LAMBDA {
      for (Index product = 0; product < args.count; ++product) {
        for (Index row = first_row; row < first_row + tiles * rows; row += rows) {
          for (Index at = column; at < column + strips * columns; at += columns) {
            tile<rows, vectors>(args, args.left.data + product * args.left.matrix + row * args.left.row,
                                args.right.data + product * args.right.matrix + at,
                                args.to.data + product * args.to.matrix + row * args.to.row + at, which);
          }
        }
      }
    };
    !V::has_masks&& last == lanes ? each_tile(std::conditional_t<V::has_masks, typename V::Part, All>{})
                                  : each_tile(V::part(last));
  }

  template <int rows, int vectors>
  TILEWRIGHT_INLINE static void tile(const SmallArgs& args, const float* left, const float* right, float* to,
                                     auto last) {
    F sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * vectors; ++at) sums[at / vectors][at % vectors] = F{};
    const float* const end = left + args.depth;
    do {
      F values[vectors];
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) {
        values[v] =
            v + 1 < vectors ? Float32<V>::load(right + v * lanes, All{}) : Float32<V>::load(right + v * lanes, last);
      }
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const F value = V::splat(left[r * args.left.row]);
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = V::fma(value, values[v], sums[r][v]);
      }
      right += args.right.row;
    } while (++left != end);
    TILEWRIGHT_UNROLL
    for (int r = 0; r < rows; ++r, to += args.to.row) {
      TILEWRIGHT_UNROLL
      for (int v = 0; v + 1 < vectors; ++v) Float32<V>::store(to + v * lanes, sums[r][v], All{});
      Float32<V>::store(to + (vectors - 1) * lanes, sums[r][vectors - 1], last);
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
