#pragma once

#include "cpu/kernels/generic/elements.h"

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
  static constexpr int most_rows = 4;
  static constexpr Index per_line = cache_line / sizeof(Stored);

  template <class Visit>
  TILEWRIGHT_INLINE static void for_each_band(const ThinArgs& args, const Visit& visit) {
    for (Index row = 0; row < args.rows; row += most_rows) {
      with_constant<most_rows>(args.rows - row, [&](auto rows) {
        visit(rows, args.few + row * args.few_pitch, args.sums + row * args.sums_pitch);
      });
    }
  }

  template <int rows, int vectors>
  TILEWRIGHT_INLINE static void across_tile(const ThinArgs& args, const float* few, const Stored* many, float* to,
                                            Index depth, bool accumulate, auto which) {
    F sums[rows][vectors];
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * vectors; ++at) sums[at / vectors][at % vectors] = F{};
    for (Index step = 0; step < depth; ++step, many += args.many_pitch) {
      TILEWRIGHT_UNROLL
      for (int v = 0; v < vectors; ++v) {
        if (v * lanes % per_line == 0) __builtin_prefetch(many + v * lanes + thin_steps * args.many_pitch, 0, 2);
        const F value = From::load(many + v * lanes, which);
        TILEWRIGHT_UNROLL
        for (int r = 0; r < rows; ++r) sums[r][v] = V::fma(V::splat(few[r * args.few_pitch + step]), value, sums[r][v]);
      }
    }
    TILEWRIGHT_UNROLL
    for (int at = 0; at < rows * vectors; ++at) {
      float* sum = to + at / vectors * args.sums_pitch + at % vectors * lanes;
      const F value = sums[at / vectors][at % vectors];
      Float32<V>::store(sum, accumulate ? value + Float32<V>::load(sum, All{}) : value, All{});
    }
  }

  static void across(const ThinArgs& given) {
    const ThinArgs args = given;
    for (Index first = 0; first < args.depth; first += thin_steps) {
      const Index depth = smaller(thin_steps, args.depth - first);
      const Stored* many = static_cast<const Stored*>(args.many) + first * args.many_pitch;
      const bool accumulate = args.accumulate || first > 0;
      for_each_band(args, [&](auto height, const float* few, float* to) {
        constexpr int rows = height();
        constexpr int vectors = V::max_vectors * (rows <= 2 ? 2 : 1);
        Index column = 0;
        for (; column + vectors * lanes <= args.columns; column += vectors * lanes) {
          across_tile<rows, vectors>(args, few + first, many + column, to + column, depth, accumulate, All{});
        }
        for_each_vector<V>(args.columns - column, [&](Index at, auto which) TILEWRIGHT_LAMBDA {
          across_tile<rows, 1>(args, few + first, many + column + at, to + column + at, depth, accumulate, which);
        });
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
    for_each_band(args, [&](auto height, const float* few, float* to) {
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
