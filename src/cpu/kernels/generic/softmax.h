#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"
#include "cpu/kernels/generic/reduce.h"

namespace tilewright::detail {
namespace {

template <class V>
class Softmax {
 public:
  static void run(const SoftmaxArgs& args) {
    if (args.bias != nullptr) return args.masks != nullptr ? all_rows<true, true>(args) : all_rows<true, false>(args);
    args.masks != nullptr ? all_rows<false, true>(args) : all_rows<false, false>(args);
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;

  TILEWRIGHT_INLINE static F load(const float* from) { return Float32<V>::load(from, All{}); }
  TILEWRIGHT_INLINE static void store(float* to, F value) { Float32<V>::store(to, value, All{}); }

  template <bool biased, bool masked>
  static void all_rows(const SoftmaxArgs& given) {
    const SoftmaxArgs args = given;
    const Index last = (args.columns - 1) / lanes * lanes;
    const auto last_lanes = first_lanes<V>(args.columns - last);
    const auto last_part = V::part(args.columns - last);
    for (Index top = 0; top < args.rows; top += lanes) {
      const Index rows = smaller(lanes, args.rows - top);
      const auto complete_row = [&](Index r) TILEWRIGHT_LAMBDA {
        float* row = args.scores + (top + r) * args.pitch;
        const float* bias = biased ? args.bias + args.bias_rows[top + r] * args.bias_pitch : nullptr;
        const float* mask = masked ? args.masks + args.mask_rows[top + r] * args.pitch : nullptr;
        const auto score = [&](Index column, auto which) TILEWRIGHT_LAMBDA {
          const F value = biased
                              ? V::fma(load(row + column), V::splat(args.scale), Float32<V>::load(bias + column, which))
                              : load(row + column) * args.scale;
          return masked ? value + load(mask + column) : value;
        };
        F largest = last_lanes ? score(last, last_part) : V::splat(-__builtin_inff());
        store(row + last, largest);
        for (Index column = 0; column < last; column += lanes) {
          const F value = score(column, All{});
          store(row + column, value);
          largest = V::max(largest, value);
        }
        return largest;
      };
      float largest[lanes];
      store(largest, reduce_rows<V>(rows, complete_row, [](F a, F b) TILEWRIGHT_LAMBDA { return V::max(a, b); }));
      exponentiate(args.scores + top * args.pitch, args.pitch, rows, last + lanes, largest);
    }
  }

  [[gnu::noinline]] static void exponentiate(float* scores, Index pitch, Index rows, Index columns,
                                             const float* largest) {
    constexpr int together = 4;
    const auto exponentiate_stretch = [&](Index r, Index first, Index length) TILEWRIGHT_LAMBDA {
      F sums{};
      const auto take = [&](Index column, auto count) TILEWRIGHT_LAMBDA {
        constexpr int n = count();
        float* at = scores + r * pitch + first + column;
        F values[n];
        each_of<n>([&](int i) TILEWRIGHT_LAMBDA { values[i] = (load(at + i * lanes) - largest[r]) * log2_e; });
        power_of_two<V>(values);
        each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
          store(at + i * lanes, values[i]);
          sums += values[i];
        });
      };
      Index column = 0;
      for (; column + together * lanes <= length; column += together * lanes) {
        take(column, std::integral_constant<int, together>());
      }
      if (column < length) {
        with_constant<together - 1>((length - column) / lanes,
                                    [&](auto count) TILEWRIGHT_LAMBDA { take(column, count); });
      }
      return sums;
    };
    float share[lanes];
    store(share, 1 / sum_rows<V>(rows, columns, exponentiate_stretch));
    for (Index r = 0; r < rows; ++r) {
      float* row = scores + r * pitch;
      for (Index column = 0; column < columns; column += lanes) store(row + column, load(row + column) * share[r]);
    }
  }
};

}  // namespace
}  // namespace tilewright::detail
