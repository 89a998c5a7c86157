#pragma once

#include "cpu/kernels/generic/elements.h"
#include "cpu/kernels/generic/functions.h"

namespace tilewright::detail {
namespace {

template <class V>
class Blend {
 public:
  static void run(const BlendArgs& args) {
    switch (args.kind) {
      case BlendArgs::largest:
        return all_rows(args, -__builtin_inff(),
                        // NOLINTNEXTLINE(misc-redundant-expression): false for NaN
                        [](F all, F x, const float*) TILEWRIGHT_LAMBDA { return x == x ? V::max(x, all) : x; });
      case BlendArgs::sum:
        return all_rows(args, 0, [](F all, F x, const float*) TILEWRIGHT_LAMBDA { return all + x; });
      case BlendArgs::weighted:
      case BlendArgs::tabled:
        return all_rows(args, 0, [](F all, F x, const float* weight) TILEWRIGHT_LAMBDA {
          return V::fma(x, V::splat(*weight), all);
        });
    }
  }

 private:
  using F = typename V::F;

  template <class Join>
  static void all_rows(const BlendArgs& given, float neutral, const Join& join) {
    const BlendArgs args = given;
    for (Index row = 0; row < args.rows; ++row) {
      const RowList list = args.lists[row];
      const bool is_tabled = args.kind == BlendArgs::tabled;
      const float* weights = is_tabled ? args.table + row * args.table_pitch : list.weights;
      const Index weight_step = is_tabled || args.kind == BlendArgs::weighted ? 1 : 0;
      const auto blend = [&](Index column, auto count, auto which) TILEWRIGHT_LAMBDA {
        constexpr int n = count();
        float* to = args.to + row * args.to_pitch + column;
        F values[n];
        each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
          values[i] = args.accumulate ? Float32<V>::load(to + i * V::lanes, which) : V::splat(neutral);
        });
        for (Index tap = 0; tap < list.count; ++tap) {
          const float* from = args.from + (list.first - args.origin + tap * list.step) * args.from_pitch + column;
          each_of<n>([&](int i) TILEWRIGHT_LAMBDA {
            values[i] = join(values[i], Float32<V>::load(from + i * V::lanes, which), weights + tap * weight_step);
          });
        }
        each_of<n>([&](int i) TILEWRIGHT_LAMBDA { Float32<V>::store(to + i * V::lanes, values[i], which); });
      };
      constexpr int together = 4;
      const Index whole = args.columns / (together * V::lanes) * together * V::lanes;
      for (Index column = 0; column < whole; column += together * V::lanes)
        blend(column, std::integral_constant<int, together>(), All{});
      for_each_vector<V>(args.columns - whole, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
        blend(whole + column, std::integral_constant<int, 1>(), which);
      });
    }
  }
};

template <class V>
void combine(const CombineArgs& given) {
  using F = typename V::F;
  const CombineArgs args = given;
  const auto apply = [&](const auto& op) TILEWRIGHT_LAMBDA {
    for_each_vector<V>(args.count, [&](Index at, auto which) TILEWRIGHT_LAMBDA {
      const F result = op(Float32<V>::load(args.a + at, which), Float32<V>::load(args.b + at, which));
      Float32<V>::store(args.a + at, result, which);
    });
  };
  switch (args.op) {
    case BinaryOp::add:
      return apply([](F a, F b) TILEWRIGHT_LAMBDA { return a + b; });
    case BinaryOp::subtract:
      return apply([](F a, F b) TILEWRIGHT_LAMBDA { return a - b; });
    case BinaryOp::multiply:
      return apply([](F a, F b) TILEWRIGHT_LAMBDA { return a * b; });
    case BinaryOp::divide:
      return apply([](F a, F b) TILEWRIGHT_LAMBDA { return a / b; });
    case BinaryOp::prelu:
      return apply([](F a, F b) TILEWRIGHT_LAMBDA { return a < 0 ? a * b : a; });
  }
}

template <class V>
void signed_sum(const SignedSumArgs& given) {
  const SignedSumArgs args = given;
  with_constant<5>(args.count + 1, [&](auto one_more) {
    for (Index row = 0; row < args.rows; ++row) {
      for_each_vector<V>(args.columns, [&](Index at, auto which) TILEWRIGHT_LAMBDA {
        typename V::F sum{};
        TILEWRIGHT_UNROLL
        for (int index = 0; index < decltype(one_more)::value - 1; ++index) {
          const SignedSumArgs::Term& term = args.terms[index];
          sum = V::fma(Float32<V>::load(term.data + row * term.pitch + at, which), V::splat(term.sign), sum);
        }
        Float32<V>::store(args.to + row * args.to_pitch + at, sum, which);
      });
    }
  });
}

template <class V>
void add_weighted(const AddWeightedArgs& given) {
  const AddWeightedArgs args = given;
  for (Index row = 0; row < args.rows; ++row) {
    float* sums = args.sums + row * args.sums_pitch;
    const float* values = args.values + row * args.values_pitch;
    const float* weights = args.weights + row * args.weights_pitch;
    const auto add = [&](Index at, auto which) TILEWRIGHT_LAMBDA {
      const auto weight = args.per_row ? V::splat(*weights) : Float32<V>::load(weights + at, which);
      Float32<V>::store(sums + at, Float32<V>::load(sums + at, which) + Float32<V>::load(values + at, which) * weight,
                        which);
    };
    // Without masks, a short row is quicker one float at a time than through a staged store.
    const Index whole = V::has_masks ? args.columns : args.columns / V::lanes * V::lanes;
    for_each_vector<V>(whole, add);
    for (Index at = whole; at < args.columns; ++at) sums[at] += values[at] * weights[args.per_row ? 0 : at];
  }
}

}  // namespace
}  // namespace tilewright::detail
