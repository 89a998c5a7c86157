// LayerNorm and quantisation, as a gather. Each pass goes over all the rows, so that their reductions overlap in time.
#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

/// The mean over a row of term(vector). Lanes past the row's end do not count.
template <class V, class Term>
TILEWRIGHT_INLINE float row_mean(const float* row, Index columns, const Term& term) {
  using F = typename V::F;
  typename V::I lane{};
  for (int index = 0; index < V::lanes; ++index) lane[index] = index;
  F sums{};
  for_each_vector<V>(columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
    const F value = term(Float32<V>::load(row + column, which));
    sums += std::is_same_v<decltype(which), All> ? value : (lane < static_cast<int>(columns - column) ? value : F{});
  });
  return V::sum(sums) / static_cast<float>(columns);
}

template <class V, class To>
void normalize(const NormalizeArgs& given) {
  using F = typename V::F;
  const NormalizeArgs args = given;
  float mean[max_normalize_rows];
  float gain[max_normalize_rows];
  for (Index r = 0; r < args.rows; ++r) {
    mean[r] = row_mean<V>(args.from + r * args.from_pitch, args.columns, [](F x) { return x; });
  }
  for (Index r = 0; r < args.rows; ++r) {
    const float variance =
        row_mean<V>(args.from + r * args.from_pitch, args.columns, [&](F x) { return (x - mean[r]) * (x - mean[r]); });
    gain[r] = 1 / __builtin_sqrtf(variance + args.eps);
    args.finite[r] = __builtin_isfinite(variance) && __builtin_isfinite(gain[r]);
  }
  for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
    const F gamma = Float32<V>::load(args.gamma + column, which);
    const F beta = Float32<V>::load(args.beta + column, which);
    const F scale = Float32<V>::load(args.quant_scale + column, which);
    const F offset = Float32<V>::load(args.quant_offset + column, which);
    for (Index r = 0; r < args.rows; ++r) {
      const F x = (Float32<V>::load(args.from + r * args.from_pitch + column, which) - mean[r]) * gain[r];
      To::store(static_cast<typename To::Stored*>(args.to) + r * args.to_pitch + column,
                V::fma(V::fma(x, gamma, beta), scale, offset), which);
    }
  });
}

template <class V>
NormalizeKernel normalize_kernel(DType to) {
  if (to == DType::i8) return normalize<V, QuantizedInt8<V>>;
  if (to == DType::u8) return normalize<V, Quantized<V, RaisedInt8<V>>>;
  return normalize<V, Quantized<V, Bits<V, std::int16_t>>>;
}

}  // namespace
}  // namespace tilewright::detail
