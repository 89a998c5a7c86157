// LayerNorm and quantisation, as a gather.
#pragma once

#include "cpu/kernels/generic/elements.h"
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
      const Index rows = smaller(V::lanes, args.rows - top);
      const float* from = args.from + top * args.from_pitch;
      auto* to = static_cast<typename To::Stored*>(args.to) + top * args.to_pitch;
      Statistics statistics;
      if (args.gamma != nullptr || args.finite != nullptr) measure(args, top, rows, statistics);
      for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
        const auto load = [&](const float* values)
                              TILEWRIGHT_LAMBDA { return Float32<V>::load(values + column, which); };
        const F scale = quantizes ? load(args.quant_scale) : F{};
        const F offset = quantizes ? load(args.quant_offset) : F{};
        const auto store = [&](Index r, F value) TILEWRIGHT_LAMBDA {
          To::store(to + r * args.to_pitch + column, quantizes ? V::fma(value, scale, offset) : value, which);
        };
        if (args.gamma == nullptr) {
          for (Index r = 0; r < rows; ++r) store(r, load(from + r * args.from_pitch));
          return;
        }
        const F gamma = load(args.gamma);
        const F beta = load(args.beta);
        for (Index r = 0; r < rows; ++r) {
          const F centred = load(from + r * args.from_pitch) - statistics.mean[r] - statistics.mean_rest[r];
          store(r, V::fma(centred * statistics.gain[r], gamma, beta));
        }
      });
    }
  }

 private:
  using F = typename V::F;

  struct Statistics {
    float mean[V::lanes];
    float mean_rest[V::lanes];  ///< what `mean` misses, if that matters
    float gain[V::lanes];
  };

  /// Without a gamma, it only tells which rows are finite.
  [[gnu::noinline]] static void measure(const NormalizeArgs& args, Index top, Index rows, Statistics& to) {
    const auto tail = first_lanes<V>(args.columns % V::lanes);
    const auto means_of = [&](const auto& add) TILEWRIGHT_LAMBDA {
      const auto stretch_sum = [&](Index r, Index first, Index columns) TILEWRIGHT_LAMBDA {
        const float* row = args.from + (top + r) * args.from_pitch + first;
        F even{};
        F odd{};
        Index column = 0;
        for (; column + 2 * V::lanes <= columns; column += 2 * V::lanes) {
          even = add(even, Float32<V>::load(row + column, All{}), r);
          odd = add(odd, Float32<V>::load(row + column + V::lanes, All{}), r);
        }
        if (column + V::lanes <= columns) {
          even = add(even, Float32<V>::load(row + column, All{}), r);
          column += V::lanes;
        }
        if (column < columns) odd = tail ? add(odd, Float32<V>::load(row + column, V::part(columns - column)), r) : odd;
        return even + odd;
      };
      return sum_rows<V>(rows, args.columns, stretch_sum) / static_cast<float>(args.columns);
    };

    F probe = args.centres ? means_of([](F sums, F x, Index) TILEWRIGHT_LAMBDA { return sums + x; }) : F{};
    if (args.gamma != nullptr) {
      Float32<V>::store(to.mean, probe, All{});
      F variance = means_of([&](F sums, F x, Index r)
                                TILEWRIGHT_LAMBDA { return V::fma(x - to.mean[r], x - to.mean[r], sums); });
      Float32<V>::store(to.mean_rest, F{}, All{});
      // Where the spread is small beside the mean, the gain would magnify the error of the mean. Such rows are measured
      // again, from that mean.
      const auto narrow = probe * probe > 4 * variance;
      if (V::sum(narrow ? V::splat(1) : F{}) > 0) {
        const F rest = means_of([&](F sums, F x, Index r) TILEWRIGHT_LAMBDA { return sums + (x - to.mean[r]); });
        Float32<V>::store(to.mean_rest, narrow ? rest : F{}, All{});
        variance = means_of([&](F sums, F x, Index r) TILEWRIGHT_LAMBDA {
          const F centred = x - to.mean[r] - to.mean_rest[r];
          return V::fma(centred, centred, sums);
        });
      }
      const F gain = 1 / V::sqrt(args.eps_is_least ? V::max(V::splat(args.eps), variance) : variance + args.eps);
      Float32<V>::store(to.gain, gain, All{});
      probe = variance * gain;
    }
    if (args.finite != nullptr) V::template store<1>(args.finite + top, (probe * 0 == 0) & 1, V::part(rows));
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
