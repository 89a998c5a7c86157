#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

template <class V>
void moments(const MomentsArgs& given) {
  using F = typename V::F;
  const MomentsArgs args = given;
  for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
    constexpr int chains = 4;
    const auto value_at = [&](Index row) TILEWRIGHT_LAMBDA {
      return Float32<V>::load(args.from + row * args.pitch + column, which);
    };
    const auto for_each_row = [&](const auto& visit) TILEWRIGHT_LAMBDA {
      for (Index row = 0; row < args.rows; row += chains) {
        TILEWRIGHT_UNROLL
        for (int chain = 0; chain < chains; ++chain) {
          if (row + chain < args.rows) visit(chain, value_at(row + chain));
        }
      }
    };
    // Differences from the first value make the mean of a constant column exact.
    const F first = value_at(0);
    F totals[chains] = {};
    for_each_row([&](int chain, F value) TILEWRIGHT_LAMBDA { totals[chain] += value - first; });
    const F pivot = first + ((totals[0] + totals[1]) + (totals[2] + totals[3])) / static_cast<float>(args.rows);
    F sums[chains] = {};
    F squares[chains] = {};
    for_each_row([&](int chain, F value) TILEWRIGHT_LAMBDA {
      sums[chain] += value - pivot;
      squares[chain] = V::fma(value - pivot, value - pivot, squares[chain]);
    });
    Float32<V>::store(args.pivots + column, pivot, which);
    Float32<V>::store(args.sums + column, (sums[0] + sums[1]) + (sums[2] + sums[3]), which);
    Float32<V>::store(args.squares + column, (squares[0] + squares[1]) + (squares[2] + squares[3]), which);
  });
}

}  // namespace
}  // namespace tilewright::detail
