// Strided copies with conversion. Every gather, scatter and layout conversion ends here.
#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

template <class V, class From, class To>
class Copy {
 public:
  static void run(const CopyArgs& given) {
    // Make the columns the axis along which the destination is densest.
    const bool flip = given.columns == 1 || (given.rows > 1 && magnitude(given.to_row) < magnitude(given.to_column));
    const CopyArgs args = flip ? CopyArgs{given.from,      given.from_column, given.from_row, given.to,
                                          given.to_column, given.to_row,      given.columns,  given.rows}
                               : given;
    if (args.to_column == 1 && args.from_column == 1) return along_rows(args);
    if (args.to_column == 1 && args.from_row == 1 && args.rows > 1) return transposed(args);
    if (args.to_column == 1 && args.from_column == 0) return repeated(args);
    scattered(args);
  }

 private:
  using Source = typename From::Stored;
  using Target = typename To::Stored;
  using Lanes = decltype(From::load(nullptr, All{}));
  using I = typename V::I;
  static constexpr int lanes = V::lanes;

  static Index magnitude(Index stride) { return stride < 0 ? -stride : stride; }

  TILEWRIGHT_INLINE static void row(const Source* from, Target* to, Index count) {
    if constexpr (std::is_same_v<From, To>) {
      // Narrow elements that keep their bits move a full vector at a time.
      constexpr Index per_vector = lanes * word_size / Index{sizeof(Source)};
      for (; count >= per_vector; count -= per_vector, from += per_vector, to += per_vector) {
        V::template store<4>(to, V::template load<4>(from, All{}), All{});
      }
    }
    for_each_vector<V>(count, [&](Index at, auto which)
                                  TILEWRIGHT_LAMBDA { To::store(to + at, From::load(from + at, which), which); });
  }

  static void along_rows(CopyArgs args) {
    if (args.from_row == args.columns && args.to_row == args.columns) {
      args.columns *= args.rows;
      args.rows = 1;
    }
    for (Index r = 0; r < args.rows; ++r) {
      row(static_cast<const Source*>(args.from) + r * args.from_row, static_cast<Target*>(args.to) + r * args.to_row,
          args.columns);
    }
  }

  static void repeated(CopyArgs args) {
    Lanes value{};
    for (Index r = 0; r < args.rows; ++r) {
      if (r == 0 || args.from_row != 0) {
        const Lanes first = From::load(static_cast<const Source*>(args.from) + r * args.from_row, V::part(1));
        value = as<Lanes>(I{} + as<I>(first)[0]);
      }
      Target* to = static_cast<Target*>(args.to) + r * args.to_row;
      for_each_vector<V>(args.columns,
                         [&](Index at, auto which) TILEWRIGHT_LAMBDA { To::store(to + at, value, which); });
    }
  }

  /// One tile, read as `columns` vectors of `rows` lanes and written the other way round.
  TILEWRIGHT_INLINE static void tile(const Source* from, Index from_column, Target* to, Index to_row, Index rows,
                                     Index columns, auto row_lanes, auto column_lanes) {
    I block[lanes];
    TILEWRIGHT_UNROLL
    for (int c = 0; c < lanes; ++c) block[c] = c < columns ? as<I>(From::load(from + c * from_column, row_lanes)) : I{};
    V::transpose(block);
    TILEWRIGHT_UNROLL
    for (int r = 0; r < lanes; ++r) {
      if (r < rows) To::store(to + r * to_row, as<Lanes>(block[r]), column_lanes);
    }
  }

  [[gnu::noinline]] static void edge_tile(const Source* from, Index from_column, Target* to, Index to_row, Index rows,
                                          Index columns) {
    tile(from, from_column, to, to_row, rows, columns, V::part(rows), V::part(columns));
  }

  static void transposed(CopyArgs args) {
    for (Index r = 0; r < args.rows; r += lanes) {
      for (Index c = 0; c < args.columns; c += lanes) {
        // A last tile moves back to overlap its neighbour where it can, which is cheaper than masking.
        const Index top = args.rows >= lanes ? smaller(r, args.rows - lanes) : 0;
        const Index left = args.columns >= lanes ? smaller(c, args.columns - lanes) : 0;
        const Source* from = static_cast<const Source*>(args.from) + top + left * args.from_column;
        Target* to = static_cast<Target*>(args.to) + top * args.to_row + left;
        if (args.rows >= lanes && args.columns >= lanes) {
          tile(from, args.from_column, to, args.to_row, lanes, lanes, All{}, All{});
        } else {
          edge_tile(from, args.from_column, to, args.to_row, smaller(args.rows, lanes), smaller(args.columns, lanes));
        }
      }
    }
  }

  /// Any strides: elements are collected one by one, converted as a row, and put down one by one.
  static void scattered(CopyArgs args) {
    constexpr Index chunk = 128;
    Source collected[chunk];
    Target converted[chunk];
    for (Index r = 0; r < args.rows; ++r) {
      for (Index c = 0; c < args.columns; c += chunk) {
        const Index count = smaller(chunk, args.columns - c);
        const Source* from = static_cast<const Source*>(args.from) + r * args.from_row + c * args.from_column;
        Target* to = static_cast<Target*>(args.to) + r * args.to_row + c * args.to_column;
        if constexpr (std::is_same_v<From, To>) {
          move_each(from, args.from_column, to, args.to_column, count);
        } else {
          if (args.from_column != 1) move_each(from, args.from_column, collected, 1, count);
          row(args.from_column == 1 ? from : collected, args.to_column == 1 ? to : converted, count);
          if (args.to_column != 1) move_each(converted, 1, to, args.to_column, count);
        }
      }
    }
  }

  template <class T>
  TILEWRIGHT_INLINE static void move_each(const T* from, Index from_step, T* to, Index to_step, Index count) {
#pragma GCC unroll 4
    for (Index at = 0; at < count; ++at) std::memcpy(to + at * to_step, from + at * from_step, sizeof(T));
  }
};

template <class V>
CopyKernel copy_kernel(DType from, DType to) {
  if (from == to) {
    if (size_of(from) == 1) return Copy<V, Bits<V, std::uint8_t>, Bits<V, std::uint8_t>>::run;
    if (size_of(from) == 2) return Copy<V, Bits<V, std::uint16_t>, Bits<V, std::uint16_t>>::run;
    return Copy<V, Int32<V>, Int32<V>>::run;
  }
  switch (to) {
    case DType::f32:
      return from == DType::f16 ? Copy<V, Float16<V>, Float32<V>>::run : Copy<V, BFloat16<V>, Float32<V>>::run;
    case DType::f16:
      return Copy<V, Float32<V>, Float16<V>>::run;
    case DType::bf16:
      return Copy<V, Float32<V>, BFloat16<V>>::run;
    case DType::i8:
      return Copy<V, Float32<V>, QuantizedInt8<V>>::run;
    case DType::u8:
      return Copy<V, Bits<V, std::int8_t>, RaisedInt8<V>>::run;
    default:
      return Copy<V, Int8<V>, Bits<V, std::int16_t>>::run;
  }
}

}  // namespace
}  // namespace tilewright::detail
