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
    const F pivot = value_at(args.rows / 2);
    F sums[chains] = {};
    F squares[chains] = {};
    for (Index row = 0; row < args.rows; row += chains) {
      TILEWRIGHT_UNROLL
      for (int chain = 0; chain < chains; ++chain) {
        if (row + chain >= args.rows) break;
        const F difference = value_at(row + chain) - pivot;
        sums[chain] += difference;
        squares[chain] = V::fma(difference, difference, squares[chain]);
      }
    }
    Float32<V>::store(args.pivots + column, pivot, which);
    Float32<V>::store(args.sums + column, (sums[0] + sums[1]) + (sums[2] + sums[3]), which);
    Float32<V>::store(args.squares + column, (squares[0] + squares[1]) + (squares[2] + squares[3]), which);
  });
}

}  // namespace
}  // namespace tilewright::detail
