// A transpose of elements of any size that never shuffles across a vector's halves: the loads put them in place.
//
// It is for a V with 32-byte vectors that supplies load_halves(low, high), store_halves(low, high, v), and
// zip<size, high>(a, b), which alternates the elements in the low or high part of each half.
#pragma once

#include "cpu/kernels/generic/transpose_order.h"

namespace tilewright::detail {
namespace {

template <class V>
concept Zips = requires {
  &V::load_halves;
};

template <class V, class T>
class ZipTranspose {
 public:
  static constexpr int side = 16 / sizeof(T);  ///< of a tile. A block with a shorter side is copied without vectors

  /// The source's columns and the destination's rows are dense.
  static void run(const CopyArgs& given) {
    CopyArgs args = given;
    const auto each_layer = [&](const auto& copy) TILEWRIGHT_LAMBDA {
      for (copy(); --args.layers > 0; copy()) {
        args.from = static_cast<const T*>(args.from) + args.from_layer;
        args.to = static_cast<T*>(args.to) + args.to_layer;
      }
    };
    if (args.rows < side || args.columns < side) return each_layer([&] { one_by_one(args); });
    if (args.columns < 2 * side) {
      return each_layer([&]() TILEWRIGHT_LAMBDA {
        for (Index row = 0; row < args.rows; row += side) tile<false>(args, smaller(row, args.rows - side), 0);
      });
    }
    // A last tile moves back to overlap its neighbour.
    if (args.columns * size <= cache_line && args.rows * size <= 2 * cache_line) {
      return each_layer([&]() TILEWRIGHT_LAMBDA {
        for (Index row = 0; row < args.rows; row += side) {
          tile<true>(args, smaller(row, args.rows - side), 0);
          if (args.columns > 2 * side) tile<true>(args, smaller(row, args.rows - side), args.columns - 2 * side);
        }
      });
    }
    each_layer([&] { large(args); });
  }

 private:
  using I = typename V::I;
  static constexpr int size = sizeof(T);

  [[gnu::noinline]] static void large(const CopyArgs args) {
    const auto at = [&](Index row, Index column) TILEWRIGHT_LAMBDA {
      tile<true>(args, smaller(row, args.rows - side), smaller(column, args.columns - 2 * side));
    };
    const TransposeOrder order(args.from_column * size, args.to_row * size);
    if (order.downward) {
      const Index stretch = smaller(1024 / size, order.lines_kept());
      for (Index top = 0; top < args.rows; top += stretch) {
        const Index bottom = smaller(top + stretch, args.rows);
        for (Index column = 0; column < args.columns; column += 2 * side) {
          for (Index row = top; row < bottom; row += side) at(row, column);
        }
      }
      return;
    }
    // Few of the destination's lines are open at a time. More are if the source's would be lost before the next band.
    constexpr Index stretch = 512 / size;
    const Index band = side < 8 || order.lines_kept() <= 32 ? 2 * side : side;
    for (Index left = 0; left < args.columns; left += stretch) {
      const Index right = smaller(left + stretch, args.columns);
      for (Index top = 0; top < args.rows; top += band) {
        if (band > side && top + side < args.rows) {
          for (Index column = left; column < right; column += 2 * side) {
            at(top, column);
            at(top + side, column);
          }
        } else {
          for (Index column = left; column < right; column += 2 * side) at(top, column);
        }
      }
    }
  }

  /// Of `side` rows, and twice as many columns if `whole`. Otherwise it takes all columns, with halves that overlap.
  template <bool whole>
  TILEWRIGHT_INLINE static void tile(const CopyArgs& args, Index row, Index column) {
    const T* from = static_cast<const T*>(args.from) + row + column * args.from_column;
    T* to = static_cast<T*>(args.to) + row * args.to_row + column;
    const Index second = whole ? side : args.columns - side;
    I lines[side];
    TILEWRIGHT_UNROLL
    for (int i = 0; i < side; ++i, from += args.from_column)
      lines[i] = V::load_halves(from, from + second * args.from_column);
    TILEWRIGHT_UNROLL
    for (int done = 1; done < side; done *= 2) {
      I zipped[side];
      TILEWRIGHT_UNROLL
      for (int i = 0; i < side / 2; ++i) {
        zipped[2 * i] = V::template zip<size, false>(lines[i], lines[i + side / 2]);
        zipped[2 * i + 1] = V::template zip<size, true>(lines[i], lines[i + side / 2]);
      }
      TILEWRIGHT_UNROLL
      for (int i = 0; i < side; ++i) lines[i] = zipped[i];
    }
    TILEWRIGHT_UNROLL
    for (int i = 0; i < side; ++i, to += args.to_row)
      whole ? V::template store<4>(to, lines[i], All{}) : V::store_halves(to, to + second, lines[i]);
  }

  /// For a side that is shorter than half a vector. The short side is the inner loop, and is unrolled.
  [[gnu::noinline]] static void one_by_one(const CopyArgs args) {
    const bool is_low = args.rows < args.columns;
    const Index count = is_low ? args.columns : args.rows;
    const Index from_step = is_low ? args.from_column : 1;
    const Index to_step = is_low ? 1 : args.to_row;
    const Index from_inner = is_low ? 1 : args.from_column;
    const Index to_inner = is_low ? args.to_row : 1;
    with_constant<side - 1>(smaller(args.rows, args.columns), [&](auto few) {
      const T* from = static_cast<const T*>(args.from);
      T* to = static_cast<T*>(args.to);
      for (Index done = 0; done < count; ++done, from += from_step, to += to_step) {
        TILEWRIGHT_UNROLL
        for (int i = 0; i < decltype(few)::value; ++i) std::memcpy(to + i * to_inner, from + i * from_inner, size);
      }
    });
  }
};

}  // namespace
}  // namespace tilewright::detail
