// LayerNorm and quantisation, as a gather.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"
#include "cpu/kernels/generic/reduce.h"

namespace tilewright::detail {
namespace {

template <class V>
class Normalize {
 public:
  template <class To, bool quantizes>
  static void run(const NormalizeArgs& given) {
    const NormalizeArgs args = given;
    for (Index top = 0; top < args.rows; top += V::lanes) {
      Band band;
      band.rows = smaller(V::lanes, args.rows - top);
      for (Index r = 0; r < V::lanes; ++r) {
        const Index row = top + smaller(r, band.rows - 1);
        band.from[r] = args.from_rows != nullptr ? args.from_rows[row] : args.from + row * args.from_pitch;
      }
      if (args.gamma != nullptr || args.finite != nullptr) measure(args, top, band);
      auto* to = static_cast<typename To::Stored*>(args.to) + top * args.to_pitch;
      for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
        const auto load = [&](const float* values)
                              TILEWRIGHT_LAMBDA { return Float32<V>::load(values + column, which); };
        const F scale = quantizes ? load(args.quant_scale) : F{};
        const F offset = quantizes ? load(args.quant_offset) : F{};
        const auto store = [&](Index r, F value) TILEWRIGHT_LAMBDA {
          To::store(to + r * args.to_pitch + column, quantizes ? V::fma(value, scale, offset) : value, which);
        };
        const Index rows = band.rows;
        if (args.gamma == nullptr) {
          for (Index r = 0; r < rows; ++r) store(r, load(band.from[r]));
          return;
        }
        const F gamma = load(args.gamma);
        const F beta = load(args.beta);
        for (Index r = 0; r < rows; ++r) {
          const F centred = load(band.from[r]) - band.mean[r] - band.mean_rest[r];
          store(r, V::fma(centred * band.gain[r], gamma, beta));
        }
      });
    }
  }

 private:
  using F = typename V::F;

  struct Band {
    Index rows;
    const float* from[V::lanes];  ///< the last row repeats
    float mean[V::lanes];
    float mean_rest[V::lanes];  ///< what `mean` misses, if that matters
    float gain[V::lanes];
  };

  /// A lane for each row.
  struct Means {
    F values;
    F squares;
  };

  /// Of shift(x, row) over each row. A long row comes in several stretches, which are added up in float64.
  template <class Shift>
  TILEWRIGHT_INLINE static Means means_of(const Band& band, Index columns, const Shift& shift) {
    constexpr Index longest = 128 * V::lanes;
    constexpr int together = 4;
    const auto add = [](F a, F b) TILEWRIGHT_LAMBDA { return a + b; };
    const auto sums_of = [&](Index first, Index count) TILEWRIGHT_LAMBDA {
      F values[V::lanes];
      F squares[V::lanes];
      for (Index top = 0; top < V::lanes; top += together) {
        Means sums[together] = {};
        for_each_vector<V>(top < band.rows ? count : 0, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
          each_of<together>([&](int r) TILEWRIGHT_LAMBDA {
            F x = shift(Float32<V>::load(band.from[top + r] + first + column, which), top + r);
            if constexpr (!std::is_same_v<decltype(which), All>) x = first_lanes<V>(count - column) ? x : 0;
            sums[r] = {sums[r].values + x, V::fma(x, x, sums[r].squares)};
          });
        });
        each_of<together>([&](int r) TILEWRIGHT_LAMBDA {
          values[top + r] = sums[r].values;
          squares[top + r] = sums[r].squares;
        });
      }
      return Means{fold_rows<V>(values, add), fold_rows<V>(squares, add)};
    };
    Means sums{};
    double totals[2][V::lanes] = {};
    if (columns <= longest) sums = sums_of(0, columns);
    for (Index first = 0; columns > longest && first < columns; first += longest) {
      sums = sums_of(first, smaller(longest, columns - first));
      for (int r = 0; r < V::lanes; ++r) {
        sums.values[r] = static_cast<float>(totals[0][r] += sums.values[r]);
        sums.squares[r] = static_cast<float>(totals[1][r] += sums.squares[r]);
      }
    }
    return {sums.values / static_cast<float>(columns), sums.squares / static_cast<float>(columns)};
  }

  /// Without a gamma, it only tells which rows are finite.
  [[gnu::noinline]] static void measure(const NormalizeArgs& args, Index top, Band& band) {
    const Means means = means_of(band, args.columns, [](F x, Index) TILEWRIGHT_LAMBDA { return x; });
    F probe = args.centres ? means.values : F{};
    if (args.gamma != nullptr) {
      Float32<V>::store(band.mean, probe, All{});
      Float32<V>::store(band.mean_rest, F{}, All{});
      F variance = means.squares - probe * probe;
      // Where the spread is small beside the mean, that difference cancels, and the gain would magnify the error of the
      // mean. Such rows are measured again, from that mean, and so are those whose squares overflow.
      const auto wide = (probe * probe <= variance) & (variance * 0 == 0);
      if (args.centres && V::sum(wide ? F{} : V::splat(1)) > 0)
        variance = measure_again(args.columns, band, wide, variance);
      const F gain = 1 / V::sqrt(args.eps_is_least ? V::max(V::splat(args.eps), variance) : variance + args.eps);
      Float32<V>::store(band.gain, gain, All{});
      probe = variance * gain;
    }
    if (args.finite != nullptr) V::template store<1>(args.finite + top, (probe * 0 == 0) & 1, V::part(band.rows));
  }

  [[gnu::noinline]] static F measure_again(Index columns, Band& band, typename V::I wide, F variance) {
    const F rest = means_of(band, columns, [&](F x, Index r) TILEWRIGHT_LAMBDA { return x - band.mean[r]; }).values;
    Float32<V>::store(band.mean_rest, wide ? F{} : rest, All{});
    const auto centre = [&](F x, Index r) TILEWRIGHT_LAMBDA { return x - band.mean[r] - band.mean_rest[r]; };
    const F again = means_of(band, columns, centre).squares;
    return wide ? variance : again;
  }
};

template <class V>
NormalizeKernel normalize_kernel(DType to) {
  switch (to) {
    case DType::f32:
      return Normalize<V>::template run<Float32<V>, false>;
    case DType::bf16:
      return Normalize<V>::template run<BFloat16<V>, false>;
    case DType::i8:
      return Normalize<V>::template run<LeftInteger<V, std::int8_t>, true>;
    case DType::u8:
      return Normalize<V>::template run<LeftInteger<V, std::uint8_t>, true>;
    default:
      return Normalize<V>::template run<LeftInteger<V, std::int16_t>, true>;
  }
}

}  // namespace
}  // namespace tilewright::detail
