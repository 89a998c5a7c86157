// What happens to sums on their way out.
#pragma once

#include "cpu/kernels/generic/elements.h"

namespace tilewright::detail {
namespace {

template <class V>
TILEWRIGHT_INLINE auto integer_sums(const FinishArgs& args, Index row, Index column, auto which) {
  const auto* sums = static_cast<const std::int32_t*>(args.sums) + row * args.sums_pitch + column;
  auto value = as<typename V::U>(Int32<V>::load(sums, which));
  if (args.bias != nullptr) {
    value += as<typename V::U>(Int32<V>::load(static_cast<const std::int32_t*>(args.bias) + column, which));
  }
  return as<typename V::I>(value);
}

template <class V, bool integer>
TILEWRIGHT_INLINE auto finished(const FinishArgs& args, Index row, Index column, auto which) {
  typename V::F value;
  if constexpr (integer) {
    value = __builtin_convertvector(integer_sums<V>(args, row, column, which), typename V::F);
  } else {
    value = Float32<V>::load(static_cast<const float*>(args.sums) + row * args.sums_pitch + column, which);
    if (args.bias != nullptr) value += Float32<V>::load(static_cast<const float*>(args.bias) + column, which);
  }
  if (args.scale != nullptr) value *= Float32<V>::load(args.scale + column, which);
  if (args.addend != nullptr) value += Float32<V>::load(args.addend + row * args.addend_pitch + column, which);
  return value;
}

template <class V, class To, bool integer>
void finish_rows(FinishArgs args) {
  for (Index row = 0; row < args.rows; ++row) {
    auto* to = static_cast<typename To::Stored*>(args.to) + row * args.to_pitch;
    for_each_vector<V>(args.columns, [&](Index column, auto which) TILEWRIGHT_LAMBDA {
      if constexpr (std::is_same_v<To, Int32<V>>) {
        To::store(to + column, integer_sums<V>(args, row, column, which), which);
      } else {
        To::store(to + column, finished<V, integer>(args, row, column, which), which);
      }
    });
  }
}

template <class V, class To>
void finish(const FinishArgs& args) {
  args.integer ? finish_rows<V, To, true>(args) : finish_rows<V, To, false>(args);
}

template <class V>
FinishKernel finish_kernel(DType to) {
  switch (to) {
    case DType::f32:
      return finish<V, Float32<V>>;
    case DType::f16:
      return finish<V, Float16<V>>;
    case DType::bf16:
      return finish<V, BFloat16<V>>;
    case DType::i8:
      return finish<V, QuantizedInt8<V>>;
    default:
      return finish<V, Int32<V>>;
  }
}

}  // namespace
}  // namespace tilewright::detail
