#pragma once

#include <cstdint>
#include <string_view>

namespace tilewright {

/// Element types. i64 and u64 serve only as scale words; u8, i16, u16 and u32 only as labels and in layout conversion.
enum class DType : std::uint8_t { f32, f16, bf16, i8, u8, i16, u16, i32, u32, i64, u64 };

/// Bytes per element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::i8:
    case DType::u8:
      return 1;
    case DType::f16:
    case DType::bf16:
    case DType::i16:
    case DType::u16:
      return 2;
    case DType::i64:
    case DType::u64:
      return 8;
    default:
      return 4;
  }
}

constexpr bool is_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16; }

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType dtype);

/// Conversions between float and the bits of the 16-bit float types. Narrowing rounds to nearest even.
float f16_to_float(std::uint16_t bits);
float bf16_to_float(std::uint16_t bits);
std::uint16_t float_to_f16(float value);
std::uint16_t float_to_bf16(float value);

}  // namespace tilewright
