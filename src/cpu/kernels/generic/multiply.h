// The register-blocked product. A class Dot says what one step does:
//
//   Sums                  the accumulator's vector type
//   left_type, right_type
//   rounded_type, Rounded a 16-bit type that sums can be stored as, and its element class; int32 and void for none
//   step(sums, a, b)      adds the products of the words in `a` and `b`, lane by lane
#pragma once

#include "cpu/kernels/generic/finish.h"
#include "cpu/kernels/generic/steps.h"

namespace tilewright::detail {
namespace {

template <class V>
struct FloatDot {
  using Sums = typename V::F;
  static constexpr DType left_type = DType::f32;
  static constexpr DType right_type = DType::f32;
  static constexpr DType rounded_type = DType::f16;
  using Rounded = Float16<V>;
  TILEWRIGHT_INLINE static Sums step(Sums sums, typename V::I a, typename V::I b) {
    return add_product<V>(sums, as<Sums>(a), as<Sums>(b));
  }
};

/// Widens its panel as it reads it.
template <class V>
struct HalfPanelDot : FloatDot<V> {
  static constexpr DType right_type = DType::f16;
};

/// All of an integer Dot but its step.
template <class V, DType left, DType right>
struct IntegerDot {
  using Sums = typename V::U;
  static constexpr DType left_type = left;
  static constexpr DType right_type = right;
  static constexpr DType rounded_type = DType::i32;
  using Rounded = void;
};

/// int8 widened to int16. The byte multiply that x86 has without VNNI can saturate.
template <class V>
struct Int16Dot : IntegerDot<V, DType::i16, DType::i16> {
  using Sums = typename V::U;
  TILEWRIGHT_INLINE static Sums step(Sums sums, typename V::I a, typename V::I b) { return V::dot_i16(sums, a, b); }
};

/// That byte multiply, for weights that cannot make it saturate.
template <class V>
struct BoundedByteDot : IntegerDot<V, DType::u8, DType::i8> {
  using Sums = typename V::U;
  TILEWRIGHT_INLINE static Sums step(Sums sums, typename V::I a, typename V::I b) {
    return V::dot_i16(sums, V::dot_bytes(a, b), typename V::I{} + 0x10001);
  }
};

template <class V, class Dot>
class Product {
 public:
  static Multiplier multiplier() {
    return {.left_type = Dot::left_type,
            .right_type = Dot::right_type,
            .rounded_type = Dot::rounded_type,
            .group = group,
            .max_columns = V::max_vectors * lanes,
            .multiply = multiply,
            .interleave = group > 1 ? interleave : nullptr,
            .write_header = has_header ? write_header : nullptr,
            .spin = spin};
  }

 private:
  using I = typename V::I;
  using U = typename V::U;
  using Sums = typename Dot::Sums;
  using Word [[gnu::may_alias]] = std::int32_t;
  static constexpr int lanes = V::lanes;
  static_assert(V::max_vectors <= most_vectors);
  static constexpr int group = word_size / size_of(Dot::left_type);
  static constexpr bool widens = Dot::right_type == DType::f16;
  using Entry = std::conditional_t<widens, std::uint16_t, std::int32_t>;  // of a panel
  static constexpr bool has_header = Dot::left_type == DType::u8;
  static constexpr bool can_list = is_float(Dot::left_type);  // only convolutions have segments
  static constexpr Index words_per_line = cache_line / word_size;
  static constexpr Index most_plain_steps = 96;

  TILEWRIGHT_INLINE static I load(const void* from) {
    return widens ? as<I>(V::load_f16(from, All{})) : V::template load<4>(from, All{});
  }

  /// Left rows may be the caller's own, aligned only for their element type.
  TILEWRIGHT_INLINE static I broadcast(const std::byte* row, Index step) {
    std::int32_t word = 0;
    std::memcpy(&word, row + step * word_size, word_size);
    return I{} + word;
  }

  enum class Walk : std::uint8_t {
    any,
    listed,  ///< segments of one step
    plain,   ///< one segment, evenly spaced rows, and a panel that stays in the level 1 cache
  };

  /// A short tile costs little more than setting it up, which is why these share that.
  template <int rows, int vectors, Walk walk>
  [[gnu::noinline]] static void tiles(const MultiplyArgs& given, Index row, Index end) {
    const std::conditional_t<walk == Walk::plain, MultiplyArgs, const MultiplyArgs&> args = given;
    for (; row < end; row += rows) tile<rows, vectors, walk>(args, row);
  }

  template <int rows, int vectors, Walk kind>
  TILEWRIGHT_INLINE static void tile(const MultiplyArgs& args, Index first_row) {
    constexpr Index width = vectors * lanes;
    constexpr bool listed = kind == Walk::listed;
    constexpr bool plain = kind == Walk::plain;
    const LeftRows& left = args.left;
    const auto* panel = static_cast<const Entry*>(args.panel);
    const std::byte* row[rows];
    Sums sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Index start =
          !plain && left.row_starts != nullptr ? left.row_starts[first_row + r] : (first_row + r) * left.pitch;
      row[r] = static_cast<const std::byte*>(left.data) + start * word_size;
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) sums[r][v] = has_header ? as<Sums>(load(panel + v * lanes)) : Sums{};
    }
    const Index panel_pitch = args.panel_pitch;
    if (has_header) panel += panel_pitch;
    if (args.distant_sums) prefetch_sums(args, first_row, rows);
    const auto start_of = [&](int r, Index pitch, const Index* starts) TILEWRIGHT_LAMBDA {
      return can_list && !plain && starts != nullptr ? starts[first_row + r] : (first_row + r) * pitch;
    };
    if (can_list && args.finishing != nullptr) prefetch_results<rows, width>(args, start_of);

    const auto take_step = [&](Index step) TILEWRIGHT_LAMBDA {
      I right[vectors];
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) {
        right[v] = load(panel + v * lanes);
        if (!plain && V::prefetched_steps > 0 && v * lanes * sizeof(Entry) % cache_line == 0) {
          __builtin_prefetch(panel + v * lanes + V::prefetched_steps * panel_pitch);
        }
      }
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const I word = broadcast(row[r], step);
        TILEWRIGHT_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = Dot::step(sums[r][v], word, right[v]);
      }
      panel += panel_pitch;
    };
    if constexpr (listed) {
      const Index* starts = left.segment_starts;
      take_steps<V>(0, left.segments, args.lookahead,
                    [&](Index segment) TILEWRIGHT_LAMBDA { take_step(starts[segment]); });
    } else if constexpr (plain) {
      take_steps<V>(0, left.steps, args.lookahead, take_step);
    } else {
      for (Index segment = 0; segment < left.segments; ++segment) {
        const Index start = left.segment_starts != nullptr ? left.segment_starts[segment] : 0;
        if (can_list && left.segment_steps != nullptr)
          panel = static_cast<const Entry*>(args.panel) + left.segment_steps[segment] * panel_pitch;
        take_steps<V>(start, start + left.steps, args.lookahead, take_step);
      }
    }

    const Index last = args.columns - (width - lanes);
    const auto each_sum = [&]<class T>(T* first, Index pitch, const Index* starts, const auto& visit)
                              TILEWRIGHT_LAMBDA {
                                const auto each_row = [&](auto last_lanes) TILEWRIGHT_LAMBDA {
                                  TILEWRIGHT_UNROLL
                                  for (int r = 0; r < rows; ++r) {
                                    T* at = first + start_of(r, pitch, starts);
                                    TILEWRIGHT_UNROLL
                                    for (int v = 0; v + 1 < vectors; ++v) visit(at + v * lanes, sums[r][v], All{});
                                    visit(at + (vectors - 1) * lanes, sums[r][vectors - 1], last_lanes);
                                  }
                                };
                                !V::has_masks&& last == lanes ? each_row(All{}) : each_row(V::part(last));
                              };
    const auto add = [](const void* at, Sums& sum, auto which)
                         TILEWRIGHT_LAMBDA { sum += as<Sums>(V::template load<4>(at, which)); };
    auto* to = static_cast<Word*>(args.sums);
    const Index* to_starts = args.sums_starts;
    Index to_pitch = args.sums_pitch;
    if (args.accumulate) each_sum(to, to_pitch, to_starts, add);
    if constexpr (Dot::rounded_type != DType::i32 && !listed) {
      if (args.rounded != nullptr) {
        return each_sum(static_cast<std::uint16_t*>(args.rounded), args.rounded_pitch, nullptr,
                        [](std::uint16_t* at, Sums sum, auto which)
                            TILEWRIGHT_LAMBDA { Dot::Rounded::store(at, sum, which); });
      }
    }
    if constexpr (!can_list) {
      if (args.dequantizing != nullptr) return dequantize_tile<V>(sums, *args.dequantizing, first_row);
    }
    if constexpr (can_list) {
      if (const Finishing* finishing = args.finishing) {
        finish_tile<V>(sums, finishing->epilogue, 0, [&]() TILEWRIGHT_LAMBDA {
          if (finishing->addend != nullptr) each_sum(finishing->addend, finishing->pitch, args.addend_starts, add);
        });
        to = reinterpret_cast<Word*>(finishing->to);
        to_pitch = finishing->pitch;
        to_starts = args.to_starts;
      }
    }
    each_sum(to, to_pitch, to_starts,
             [](void* at, Sums sum, auto which) TILEWRIGHT_LAMBDA { V::template store<4>(at, as<I>(sum), which); });
  }

  template <int rows, Index width>
  TILEWRIGHT_INLINE static void prefetch_results(const MultiplyArgs& args, const auto& start_of) {
    const Finishing& finishing = *args.finishing;
    const auto fetch = [&](const float* first, const Index* starts) TILEWRIGHT_LAMBDA {
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        for (Index at = 0; at < width; at += words_per_line)
          __builtin_prefetch(first + start_of(r, finishing.pitch, starts) + at);
      });
    };
    fetch(finishing.to, args.to_starts);
    if (finishing.addend != nullptr && finishing.addend != finishing.to) fetch(finishing.addend, args.addend_starts);
  }

  TILEWRIGHT_INLINE static void prefetch_sums(const MultiplyArgs& args, Index first_row, Index rows) {
    for (Index r = first_row; r < first_row + rows; ++r) {
      const Word* sums = static_cast<const Word*>(args.sums) + r * args.sums_pitch;
      for (Index column = 0; column < args.columns; column += words_per_line) __builtin_prefetch(sums + column, 1, 2);
      __builtin_prefetch(sums + args.columns - 1, 1, 2);
    }
  }

  static void multiply(const MultiplyArgs& args) {
    with_constant<V::max_vectors>((args.columns + lanes - 1) / lanes, [&](auto vectors) {
      constexpr int most = widens ? most_half_panel_rows : V::max_rows(vectors());
      constexpr int wide = vectors();
      const LeftRows& left = args.left;
      const auto run = [&](auto height, Index row, Index end) {
        if (can_list && left.steps == 1 && left.segments > 1 && left.segment_steps == nullptr)
          return tiles < height(), wide, can_list ? Walk::listed : Walk::any > (args, row, end);
        tiles<height(), wide, Walk::any>(args, row, end);
      };
      // The last two tiles share their rows evenly, since a very low tile cannot hide the multiplier's latency.
      Index row = args.rows % most == 0 ? args.rows : (args.rows > most ? (args.rows / most - 1) * most : 0);
      if (!widens && row > most && left.row_starts == nullptr && left.segment_starts == nullptr &&
          left.steps <= most_plain_steps) {
        tiles<most, wide, widens ? Walk::any : Walk::plain>(args, 0, row);
      } else if (row > 0) {
        run(std::integral_constant<int, most>(), 0, row);
      }
      while (row < args.rows) {
        const Index rest = args.rows - row;
        const Index rows = rest > most ? (rest + 1) / 2 : rest;
        with_constant<most>(rows, [&](auto height) { run(height, row, row + rows); });
        row += rows;
      }
    });
  }

  static void interleave(const InterleaveArgs& given) {
    using From = std::conditional_t<Dot::right_type == DType::bf16, Bits<V, std::uint16_t>,
                                    std::conditional_t<group == 2, Int8<V>, Bits<V, std::uint8_t>>>;
    constexpr int bits = 32 / group;
    const InterleaveArgs args = given;
    auto* to = static_cast<Word*>(args.panel);
    for (Index row = 0; row < args.rows; row += group, to += args.width) {
      const auto* from = static_cast<const typename From::Stored*>(args.from) + row * args.pitch;
      for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
        U word{};
        TILEWRIGHT_UNROLL
        for (int member = 0; member < group; ++member) {
          if (member > 0 && row + member >= args.rows) break;
          auto lane = as<U>(From::load(from + member * args.pitch + column, which));
          if (std::is_signed_v<typename From::Stored>) lane &= ~0U >> (32 - bits);
          word |= lane << (member * bits);
        }
        V::template store<4>(to + column, as<I>(word), All{});
      });
    }
  }

  static void write_header(void* panel, Index steps, Index width) {
    auto* words = static_cast<Word*>(panel);
    const auto raised_zeros = as<I>(U{} + 0x80808080U);
    for (Index column = 0; column < width; column += lanes) {
      Sums sums{};
      for (Index step = 1; step <= steps; ++step)
        sums = Dot::step(sums, raised_zeros, load(words + step * width + column));
      V::template store<4>(words + column, as<I>(-sums), All{});
    }
  }

  static double spin(Index rounds) {
    constexpr int chains = V::max_vectors * V::max_rows(V::max_vectors);
    Sums sums[chains] = {};
    I a{};
    I b{};
    V::hide(b);
    for (Index round = 0; round < rounds; ++round) {
      TILEWRIGHT_UNROLL
      for (int chain = 0; chain < chains; ++chain) {
        V::hide(a);
        sums[chain] = Dot::step(sums[chain], a, b);
        V::hide(sums[chain]);
      }
    }
    return 2.0 * group * lanes * chains * static_cast<double>(rounds);
  }
};

}  // namespace
}  // namespace tilewright::detail
