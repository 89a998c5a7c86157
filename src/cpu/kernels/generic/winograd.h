// Winograd's transforms along the depth.
#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"
#include "cpu/kernels/generic/winograd_planes.h"
#include "cpu/kernels/generic/winograd_products.h"

namespace tilewright::detail {
namespace {

template <class V>
class Winograd {
 public:
  static WinogradKernels kernels() {
    return {mix,
            interpolate_slices,
            mix_slices,
            PointProducts<V>::run,
            WinogradPlanes<V, 2>::kernels(),
            WinogradPlanes<V, 4>::kernels()};
  }

 private:
  using F = typename V::F;
  static constexpr Index lanes = V::lanes;

  TILEWRIGHT_INLINE static F load(const float* from) { return Float32<V>::load(from, All{}); }
  TILEWRIGHT_INLINE static void store(float* to, F value) { Float32<V>::store(to, value, All{}); }
  TILEWRIGHT_INLINE static F add_times(F x, float factor, F y) { return V::fma(V::splat(factor), y, x); }

  static void mix(const MixArgs& given) {
    const MixArgs args = given;
    with_constant<most_mixed>(args.inputs, [&](auto inputs) {
      constexpr int count = inputs();
      for (Index at = 0; at < args.vectors; ++at) {
        F values[count];
        TILEWRIGHT_UNROLL
        for (int j = 0; j < count; ++j) values[j] = load(args.from + j * args.from_pitch + at * lanes);
        for (Index i = 0; i < args.outputs; ++i) {
          const float* factors = args.matrix + i * count;
          F sum = values[0] * factors[0];
          TILEWRIGHT_UNROLL
          for (int j = 1; j < count; ++j) sum = add_times(sum, factors[j], values[j]);
          store(args.to + at * args.to_step + i * args.to_pitch, sum);
        }
      }
    });
  }

  /// The rows of two opposite points differ only in the sign of every other factor, and each row's last factor is 1.
  template <int count>
  TILEWRIGHT_INLINE static void evaluate_values(const F (&values)[count], const float* matrix, float* to, Index pitch) {
    constexpr int paired = 1 - count % 2;  // the first point that is not zero
    const auto every_other = [&](F sum, int row, int top, int bottom) TILEWRIGHT_LAMBDA {
      TILEWRIGHT_UNROLL
      for (int j = top; j >= bottom; j -= 2) sum = add_times(sum, matrix[row * count + j], values[j]);
      return sum;
    };
    if constexpr (paired == 1) store(to, every_other(values[count - 2], 0, count - 4, 0));
    TILEWRIGHT_UNROLL
    for (int row = paired; row < count - 1; row += 2) {
      const F same = every_other(values[count - 2], row, count - 4, paired);
      const F opposite = every_other(values[count - 3] * matrix[row * count + count - 3], row, count - 5, paired);
      store(to + row * pitch, same + opposite);
      store(to + (row + 1) * pitch, same - opposite);
    }
    store(to + (count - 1) * pitch, every_other(values[count - 1], count - 1, count - 3, paired));
  }

  static void interpolate_slices(const MixArgs& given) {
    const MixArgs args = given;
    with_constant<most_mixed - 3>(args.inputs - 3, [&](auto beyond) {
      constexpr int count = beyond() + 3;
      constexpr int paired = 1 - count % 2;
      constexpr int pairs = (count - 1) / 2;
      for (Index at = 0; at < args.vectors; ++at) {
        const auto get = [&](int j) TILEWRIGHT_LAMBDA { return load(args.from + j * args.from_pitch + at * lanes); };
        F halves[2][pairs];
        each_of<pairs>([&](int pair) TILEWRIGHT_LAMBDA {
          const F plus = get(paired + 2 * pair), minus = get(paired + 2 * pair + 1);
          halves[0][pair] = plus + minus;
          halves[1][pair] = plus - minus;
        });
        TILEWRIGHT_UNROLL
        for (int i = 0; i < count - 2; ++i) {
          const float* factors = args.matrix + i * count + paired;
          F sum = i == 0 ? halves[0][0] : halves[i % 2][0] * factors[0];
          TILEWRIGHT_UNROLL
          for (int pair = 1; pair < pairs; ++pair)
            sum = i == 0 ? sum + halves[0][pair] : add_times(sum, factors[2 * pair], halves[i % 2][pair]);
          if (i == 0 && paired == 1) sum += get(0);
          if (i == count - 3) sum += get(count - 1);
          store(args.to + at * args.to_step + i * args.to_pitch, sum);
        }
      }
    });
  }

  /// The pixels are outermost, so that each slice is read as one stream.
  template <int count>
  [[gnu::noinline]] static void mix_some_slices(const MixSlicesArgs& given) {
    const MixSlicesArgs args = given;
    // A row outside reads one inside, and is then cleared.
    const auto is_inside = [&](int j) TILEWRIGHT_LAMBDA { return j >= args.inside.begin && j < args.inside.end; };
    const bool clears = args.inside.end - args.inside.begin < count;
    Index starts[count];
    each_of<count>([&](int j)
                       TILEWRIGHT_LAMBDA { starts[j] = is_inside(j) ? (j - args.inside.begin) * args.from_pitch : 0; });
    for (Index pixel = 0; pixel < args.pixels; ++pixel) {
      float* next = args.to + pixel * lanes;
      for_each_vector<V>(args.channels, [&](Index channel, auto which) TILEWRIGHT_LAMBDA {
        const float* from = args.from + pixel * args.from_step + channel;
        float* to = next;
        next += args.block_pitch;
        F values[count];
        each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = Float32<V>::load(from + starts[j], which); });
        if (args.scale != nullptr) {
          const auto own = [&](const float* all) TILEWRIGHT_LAMBDA { return Float32<V>::load(all + channel, which); };
          const F bias = own(args.bias), scale = own(args.scale);
          const F offset = args.offset != nullptr ? own(args.offset) : V::splat(-0.0F);
          each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = (values[j] + bias) * scale + offset; });
          activate<V>(values, args.activation);
        }
        if (clears) each_of<count>([&](int j) TILEWRIGHT_LAMBDA { values[j] = is_inside(j) ? values[j] : F{}; });
        if constexpr (count > 3) {
          if (args.matrix != nullptr) return evaluate_values(values, args.matrix, to, args.to_pitch);
        }
        each_of<count>([&](int j) TILEWRIGHT_LAMBDA { store(to + j * args.to_pitch, values[j]); });
      });
    }
  }

  static void mix_slices(const MixSlicesArgs& args) {
    with_constant<most_mixed>(args.points, [&](auto points) { mix_some_slices<points()>(args); });
  }
};

}  // namespace
}  // namespace tilewright::detail
