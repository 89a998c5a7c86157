#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/steps.h"

namespace tilewright::detail {
namespace {

template <class V, class From>
class ThinProduct {
 public:
  static ThinKernels kernels() { return {across, along}; }

 private:
  using F = typename V::F;
  using Stored = typename From::Stored;
  static constexpr Index lanes = V::lanes;
  static constexpr Index per_line = cache_line / sizeof(Stored);

  /// Calls visit(rows, first) for bands of at most `most` rows, which are about equally tall.
  template <int most, class Visit>
  TILEWRIGHT_INLINE static void for_each_band(Index rows, const Visit& visit) {
    for (Index row = 0, bands = (rows + most - 1) / most; bands > 0; --bands) {
      const Index height = (rows - row + bands - 1) / bands;
      with_constant<most>(height, [&](auto constant) { visit(constant, row); });
      row += height;
    }
  }

  /// Takes args.depth steps, and prefetches what lies `ahead` of each. The last vector has the lanes `which`.
  template <int rows, int vectors>
  TILEWRIGHT_INLINE static void across_tile(const ThinArgs& args, Index column, Index ahead, bool is_first,
                                            bool is_last, auto which) {
    F sums[rows][vectors];
    const auto each_sum = [&](float* first, Index pitch, const auto& visit) TILEWRIGHT_LAMBDA {
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        each_of<vectors - 1>([&](int v) TILEWRIGHT_LAMBDA { visit(first + v * lanes, sums[r][v], All{}); });
        visit(first + (vectors - 1) * lanes, sums[r][vectors - 1], which);
        first += pitch;
      });
    };
    each_sum(args.running + column, args.running_pitch, [&](const float* at, F& sum, auto) TILEWRIGHT_LAMBDA {
      sum = is_first ? F{} : Float32<V>::load(at, All{});
    });
    const Stored* many = static_cast<const Stored*>(args.many) + column;
    const auto take_step = [&](Index step, bool prefetches) TILEWRIGHT_LAMBDA {
      F values[vectors];
      each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA {
        if (v * lanes % per_line == 0 && prefetches) __builtin_prefetch(many + v * lanes + ahead);
        values[v] = v + 1 < vectors ? From::load(many + v * lanes, All{}) : From::load(many + v * lanes, which);
      });
      each_of<rows>([&](int r) TILEWRIGHT_LAMBDA {
        const F value = V::splat(args.few[r * args.few_pitch + step]);
        each_of<vectors>([&](int v) TILEWRIGHT_LAMBDA { sums[r][v] = add_product<V>(sums[r][v], value, values[v]); });
      });
      many += args.many_pitch;
    };
    if (args.prefetches) {
      take_steps<V>(
          0, args.depth, [&](Index step) TILEWRIGHT_LAMBDA { take_step(step, true); }, [] {});
    } else {
      take_steps<V>(
          0, args.depth, [&](Index step) TILEWRIGHT_LAMBDA { take_step(step, false); }, [] {});
    }
    if (!is_last) {
      return each_sum(args.running + column, args.running_pitch,
                      [](float* at, F sum, auto) TILEWRIGHT_LAMBDA { Float32<V>::store(at, sum, All{}); });
    }
    each_sum(args.sums + column, args.sums_pitch, [&](float* at, F sum, auto some) TILEWRIGHT_LAMBDA {
      Float32<V>::store(at, args.accumulate ? sum + Float32<V>::load(at, some) : sum, some);
    });
  }

  template <int rows>
  [[gnu::noinline]] static void across_band(const ThinArgs args, bool is_first, bool is_last) {
    constexpr int vectors = V::max_vectors * (rows <= 2 ? 2 : 1);
    // With very few rows, two tiles pass too soon to hide the wait for memory.
    const Index bytes_ahead = args.rows <= 4 ? 512 : 2 * V::max_vectors * lanes * word_size;
    // Near the end of these rows, prefetching goes on at the start of the next.
    const Index distance = smaller(bytes_ahead / Index{sizeof(Stored)}, args.columns);
    const auto ahead_of = [&](Index column) TILEWRIGHT_LAMBDA {
      return column + distance < args.columns ? distance : distance - args.columns + args.depth * args.many_pitch;
    };
    Index column = 0;
    for (; column + vectors * lanes <= args.columns; column += vectors * lanes)
      across_tile<rows, vectors>(args, column, ahead_of(column), is_first, is_last, All{});
    // The rest are taken together too, since one vector's sums would wait for each other.
    for (; column < args.columns; column += V::max_vectors * lanes) {
      const Index rest = smaller(args.columns - column, V::max_vectors * lanes);
      with_constant<V::max_vectors>((rest + lanes - 1) / lanes, [&](auto some) TILEWRIGHT_LAMBDA {
        across_tile<rows, some()>(args, column, ahead_of(column), is_first, is_last,
                                  V::part(rest - (some() - 1) * lanes));
      });
    }
  }

  static void across(const ThinArgs& args) {
    for (Index first = 0; first < args.depth; first += args.steps) {
      for_each_band<V::max_rows(V::max_vectors)>(args.rows, [&](auto rows, Index row) {
        ThinArgs band = args;
        band.few += row * args.few_pitch + first;
        band.many = static_cast<const Stored*>(args.many) + first * args.many_pitch;
        band.sums += row * args.sums_pitch;
        band.running += row * args.running_pitch;
        // The first band leaves the lines in the cache. Narrow tiles gain from asking for the next ones again.
        band.prefetches = args.prefetches && (row == 0 || V::max_vectors * lanes <= per_line);
        band.depth = smaller(args.steps, args.depth - first);
        across_band<rows()>(band, first == 0, first + band.depth == args.depth);
      });
    }
  }

  template <int rows, int columns>
  TILEWRIGHT_INLINE static void along_tile(const ThinArgs& args, const float* few, const Stored* many, float* to) {
    F sums[rows][columns];
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * columns; ++at) sums[at / columns][at % columns] = F{};
    for_each_vector<V>(args.depth, [&](Index step, auto which) TILEWRIGHT_LAMBDA {
      F values[rows];
      TILEWRIGHT_UNROLL
      for (int r = 0; r < rows; ++r) values[r] = Float32<V>::load(few + r * args.few_pitch + step, which);
      TILEWRIGHT_UNROLL
      for (int c = 0; c < columns; ++c) {
        __builtin_prefetch(many + (c + columns) * args.many_pitch + step, 0, 2);
        const F value = From::load(many + c * args.many_pitch + step, which);
        TILEWRIGHT_UNROLL
        for (int r = 0; r < rows; ++r) sums[r][c] = V::fma(values[r], value, sums[r][c]);
      }
    });
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * columns; ++at) {
      float& sum = to[at / columns * args.sums_pitch + at % columns];
      const float value = V::sum(sums[at / columns][at % columns]);
      sum = args.accumulate ? sum + value : value;
    }
  }

  static void along(const ThinArgs& given) {
    const ThinArgs args = given;
    const auto* many = static_cast<const Stored*>(args.many);
    for_each_band<4>(args.rows, [&](auto height, Index row) {
      const float* few = args.few + row * args.few_pitch;
      float* to = args.sums + row * args.sums_pitch;
      constexpr int rows = height();
      constexpr int columns = rows <= 2 ? 4 : V::max_vectors;
      Index column = 0;
      for (; column + columns <= args.columns; column += columns) {
        along_tile<rows, columns>(args, few, many + column * args.many_pitch, to + column);
      }
      for (; column < args.columns; ++column)
        along_tile<rows, 1>(args, few, many + column * args.many_pitch, to + column);
    });
  }
};

template <class V>
ThinKernels thin_kernels(DType many) {
  if (many == DType::f16) return ThinProduct<V, Float16<V>>::kernels();
  if (many == DType::bf16) return ThinProduct<V, BFloat16<V>>::kernels();
  return ThinProduct<V, Float32<V>>::kernels();
}

}  // namespace
}  // namespace tilewright::detail
