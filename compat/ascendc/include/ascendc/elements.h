#pragma once

#include <cstdint>
#include <type_traits>

#include "tilewright/dtype.h"

namespace tilewright::ascendc::detail {

/// A 16-bit float. It converts to and from float, in which any arithmetic is done.
template <DType dtype>
class Float16 {
 public:
  Float16() = default;
  Float16(float value) : bits_(dtype == DType::f16 ? float_to_f16(value) : float_to_bf16(value)) {}

  operator float() const { return dtype == DType::f16 ? f16_to_float(bits_) : bf16_to_float(bits_); }

 private:
  std::uint16_t bits_;
};

}  // namespace tilewright::ascendc::detail

using half = tilewright::ascendc::detail::Float16<tilewright::DType::f16>;
using bfloat16_t = tilewright::ascendc::detail::Float16<tilewright::DType::bf16>;

namespace tilewright::ascendc::detail {

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, half>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<T, bfloat16_t>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<T, std::int16_t>) {
    return DType::i16;
  } else {
    static_assert(std::is_same_v<T, std::uint16_t>, "the type must be half, bfloat16_t, float, int16_t or uint16_t");
    return DType::u16;
  }
}

}  // namespace tilewright::ascendc::detail
