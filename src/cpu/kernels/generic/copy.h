// Strided copies with conversion. Every gather, scatter and layout conversion ends here.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/interleave.h"
#include "cpu/kernels/generic/zip_transpose.h"

namespace tilewright::detail {
namespace {

template <class V, class From, class To>
class Copy {
 public:
  static void run(const CopyArgs& given) {
    // Make the columns the axis along which the destination is densest.
    const bool flip = given.columns == 1 || (given.rows > 1 && magnitude(given.to_row) < magnitude(given.to_column));
    CopyArgs args = flip ? CopyArgs{given.from,      given.from_column, given.from_row, given.to,
                                    given.to_column, given.to_row,      given.columns,  given.rows,
                                    given.layers,    given.from_layer,  given.to_layer}
                         : given;
    const bool is_dense = args.to_column == 1 && args.from_column == 1;
    const bool transposes = !is_dense && args.to_column == 1 && args.from_row == 1 && args.rows > 1;
    if constexpr (std::is_same_v<From, To>) {
      if (transposes && Interleave<Source>::fits(args)) return Interleave<Source>::run(args);
    }
    if constexpr (zips) {
      if (transposes) return ZipTranspose<V, Source>::run(args);
    } else if constexpr (std::is_same_v<From, To> && HasHalf<V>) {
      // Whole vectors win only where each element fills a lane, the tiles are full, and their rows fit in the cache's
      // sets.
      const bool share_sets = rows_collide(args.to_row * Index{sizeof(Target)});
      using Zip = ZipTranspose<typename V::Half, Source>;
      const Index shorter = smaller(args.rows, args.columns);
      if (transposes && shorter >= Zip::side && (per_lane > 1 || shorter < lanes || share_sets)) return Zip::run(args);
    }
    for (;;) {
      if (is_dense) {
        along_rows(args);
      } else if (transposes) {
        if constexpr (!zips) transposed(args);
      } else {
        args.to_column == 1 && args.from_column == 0 ? repeated(args) : scattered(args);
      }
      if (--args.layers == 0) return;
      args.from = static_cast<const Source*>(args.from) + args.from_layer;
      args.to = static_cast<Target*>(args.to) + args.to_layer;
    }
  }

 private:
  using Source = typename From::Stored;
  using Target = typename To::Stored;
  using Lanes = decltype(From::load(nullptr, All{}));
  using I = typename V::I;
  static constexpr int lanes = V::lanes;
  static constexpr bool zips = std::is_same_v<From, To> && Zips<V>;

  /// Elements that keep their bits can share a lane.
  static constexpr int per_lane = std::is_same_v<From, To> ? word_size / sizeof(Source) : 1;
  static constexpr Index vector_bytes = lanes * word_size;

  /// Copies rows of `bytes`. With `from_step` 0, each vector of a row is the same one.
  TILEWRIGHT_INLINE static void move_rows(const void* source, Index from_pitch, Index from_step, void* target,
                                          Index to_pitch, Index rows, Index bytes) {
    const auto each_row = [&](const auto& move) TILEWRIGHT_LAMBDA {
      const auto* from = static_cast<const std::byte*>(source);
      auto* to = static_cast<std::byte*>(target);
#pragma GCC unroll 2
      for (Index r = 0; r < rows; ++r, from += from_pitch, to += to_pitch) move(from, to);
    };
    // A short row is one move, or two that overlap.
    const auto of_size = [&]<Index size>(std::integral_constant<Index, size>) TILEWRIGHT_LAMBDA {
      if (bytes == size)
        return each_row([](const std::byte* from, std::byte* to) TILEWRIGHT_LAMBDA { move_bytes<V, size>(to, from); });
      each_row([&](const std::byte* from, std::byte* to) TILEWRIGHT_LAMBDA {
        move_bytes<V, size>(to, from);
        move_bytes<V, size>(to + bytes - size, from + (bytes - size) * from_step);
      });
    };
    if (bytes <= 2 * vector_bytes) {
      if (bytes == 0) return;
      return with_constant<__builtin_ctz(vector_bytes) + 1>(
          64 - __builtin_clzll(bytes),
          [&](auto bits) TILEWRIGHT_LAMBDA { of_size(std::integral_constant<Index, Index{1} << (bits() - 1)>()); });
    }
    const auto move = [&](const std::byte* from, std::byte* to, Index at)
                          TILEWRIGHT_LAMBDA { move_bytes<V, vector_bytes>(to + at, from + at * from_step); };
    each_row([&](const std::byte* from, std::byte* to) TILEWRIGHT_LAMBDA {
      for (Index at = 0; at < bytes - vector_bytes; at += vector_bytes) move(from, to, at);
      move(from, to, bytes - vector_bytes);
    });
  }

  TILEWRIGHT_INLINE static void row(const Source* from, Target* to, Index count) {
    for_each_vector<V>(count, [&](Index at, auto which)
                                  TILEWRIGHT_LAMBDA { To::store(to + at, From::load(from + at, which), which); });
  }

  static void along_rows(CopyArgs args) {
    if (args.from_row == args.columns && args.to_row == args.columns) {
      args.columns *= args.rows;
      args.rows = 1;
    }
    if constexpr (std::is_same_v<From, To>) {
      constexpr Index size = sizeof(Source);
      return move_rows(args.from, args.from_row * size, 1, args.to, args.to_row * size, args.rows, args.columns * size);
    }
    for (Index r = 0; r < args.rows; ++r) {
      row(static_cast<const Source*>(args.from) + r * args.from_row, static_cast<Target*>(args.to) + r * args.to_row,
          args.columns);
    }
  }

  static void repeated(CopyArgs args) {
    constexpr Index size = sizeof(Target);
    const Index together = args.from_row == 0 ? args.rows : 1;
    const bool joined = args.to_row == args.columns;
    for (Index r = 0; r < args.rows; r += together) {
      Target values[cache_line / size];
      To::store(values, From::load(static_cast<const Source*>(args.from) + r * args.from_row, V::part(1)), V::part(1));
      for (Target& value : values) value = values[0];
      move_rows(values, 0, 0, static_cast<Target*>(args.to) + r * args.to_row, args.to_row * size,
                joined ? 1 : together, (joined ? together : 1) * args.columns * size);
    }
  }

  /// One tile of up to lanes * down rows and lanes * across columns. Narrow elements go through the transpose several
  /// to a lane: `down` of them as they are read, or `across` as they will be written. Only the other side may be
  /// partial.
  template <int down, int across>
  TILEWRIGHT_INLINE static void tile(const Source* from, Index from_column, Target* to, Index to_row, Index rows,
                                     Index columns, auto row_lanes, auto column_lanes) {
    using U = typename V::U;
    constexpr int bits = 32 / (down * across);
    I block[lanes];
    TILEWRIGHT_UNROLL
    for (int c = 0; c < lanes; ++c) {
      U word{};
      TILEWRIGHT_UNROLL
      for (int member = 0; member < across; ++member, from += from_column) {
        if (across == 1 && c >= columns) break;
        word |= (down > 1 ? as<U>(V::template load<4>(from, All{})) : as<U>(From::load(from, row_lanes)))
                << (member * bits);
      }
      block[c] = as<I>(word);
    }
    V::transpose(block);
    TILEWRIGHT_UNROLL
    for (int r = 0; r < lanes; ++r) {
      if (down == 1 && r >= rows) break;
      TILEWRIGHT_UNROLL
      for (int member = 0; member < down; ++member, to += to_row) {
        if (across > 1) {
          V::template store<4>(to, block[r], All{});
        } else {
          To::store(to, as<Lanes>(as<U>(block[r]) >> (member * bits)), column_lanes);
        }
      }
    }
  }

  template <int down, int across>
  [[gnu::noinline]] static void tiles(const CopyArgs& given) {
    constexpr Index height = lanes * down;
    constexpr Index width = lanes * across;
    const CopyArgs args = given;
    const Index rows = smaller(args.rows, height);
    const Index columns = smaller(args.columns, width);

    const auto at = [&](Index r, Index c) TILEWRIGHT_LAMBDA {
      // A last tile moves back to overlap its neighbour, which is cheaper than masking.
      const Index top = smaller(r, args.rows - rows);
      const Index left = smaller(c, args.columns - columns);
      const Source* from = static_cast<const Source*>(args.from) + top + left * args.from_column;
      Target* to = static_cast<Target*>(args.to) + top * args.to_row + left;
      if (rows == height && columns == width) {
        tile<down, across>(from, args.from_column, to, args.to_row, height, width, All{}, All{});
      } else {
        tile<down, across>(from, args.from_column, to, args.to_row, rows, columns, V::part(smaller(rows, lanes)),
                           V::part(smaller(columns, lanes)));
      }
    };
    const TransposeOrder order(args.from_column * Index{sizeof(Source)}, args.to_row * Index{sizeof(Target)});
    const bool downward = order.downward;
    const Index length = downward ? args.rows : args.columns;
    // Only lines that straddle two tiles are needed again.
    const Index stretch = (downward ? order.to_crowding : order.from_crowding) < cache_line ? 128 : length;
    for (Index first = 0; first < length; first += stretch) {
      const Index end = smaller(first + stretch, length);
      for (Index outer = 0; outer < (downward ? args.columns : args.rows); outer += downward ? width : height) {
        for (Index inner = first; inner < end; inner += downward ? height : width)
          at(downward ? inner : outer, downward ? outer : inner);
      }
    }
  }

  static void transposed(const CopyArgs& args) {
    if constexpr (per_lane > 1) {
      constexpr Index wide = lanes * per_lane;
      const auto count = [&](Index height, Index width) {
        return (args.rows + height - 1) / height * ((args.columns + width - 1) / width);
      };
      if (args.columns >= wide && (args.rows < wide || count(lanes, wide) <= count(wide, lanes)))
        return tiles<1, per_lane>(args);
      if (args.rows >= wide) return tiles<per_lane, 1>(args);
    }
    tiles<1, 1>(args);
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
void stream_bytes(const std::byte* from, std::byte* to, Index bytes, bool is_last) {
  const Index head = smaller(bytes, static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % cache_line));
  const Index end = bytes - (bytes - head) % cache_line;
  std::memcpy(to, from, static_cast<std::size_t>(head));
  for (Index at = head; at < end; at += V::lanes * word_size) V::stream(to + at, V::template load<4>(from + at, All{}));
  std::memcpy(to + end, from + end, static_cast<std::size_t>(bytes - end));
  if (is_last) V::end_streams();
}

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
