#include "reference/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tilewright::reference {
namespace {

constexpr std::uint64_t scale_bits = 0xFFFFE000;

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

/// A 16-bit IEEE 754 format.
class HalfFormat {
 public:
  explicit HalfFormat(DType dtype)
      : fraction_bits_(dtype == DType::f16 ? 10 : 7),
        bias_(dtype == DType::f16 ? 15 : 127),
        one_(1 << fraction_bits_),
        infinity_((2 * bias_ + 1) * one_) {}

  [[nodiscard]] double decode(std::uint64_t bits) const {
    const double sign = (bits & sign_bit) != 0 ? -1 : 1;
    const int magnitude = static_cast<int>(bits % sign_bit);
    if (magnitude > infinity_) return std::numeric_limits<double>::quiet_NaN();
    if (magnitude == infinity_) return sign * std::numeric_limits<double>::infinity();
    const int exponent = magnitude / one_;
    const int fraction = magnitude % one_;
    if (exponent == 0) return sign * fraction * power_of_two(1 - bias_ - fraction_bits_);
    return sign * (one_ + fraction) * power_of_two(exponent - bias_ - fraction_bits_);
  }

  [[nodiscard]] std::uint64_t encode(double value) const {
    if (std::isnan(value)) return infinity_ + one_ / 2;
    const std::uint64_t sign = std::signbit(value) ? sign_bit : 0;
    const int exponent = std::max(std::ilogb(value), 1 - bias_);
    if (exponent > bias_) return sign + infinity_;
    // A significand that rounds up to the next power of two carries into the exponent, and from there to infinity.
    const auto significand = static_cast<int>(std::rint(std::abs(value) * power_of_two(fraction_bits_ - exponent)));
    return sign + (exponent + bias_ - 1) * one_ + significand;
  }

 private:
  static constexpr std::uint64_t sign_bit = 0x8000;

  int fraction_bits_;
  int bias_;
  int one_;
  int infinity_;
};

bool is_signed(DType dtype) {
  return dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64;
}

std::uint64_t low_bits(DType dtype, std::uint64_t bits) { return bits & (~0ULL >> (64 - 8 * size_of(dtype))); }

}  // namespace

double decode(DType dtype, std::uint64_t bits) {
  bits = low_bits(dtype, bits);
  if (dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (is_float(dtype)) return HalfFormat(dtype).decode(bits);
  const bool negative = is_signed(dtype) && bits >> (8 * size_of(dtype) - 1) != 0;
  return negative ? -static_cast<double>(low_bits(dtype, 0 - bits)) : static_cast<double>(bits);
}

std::uint64_t encode(DType dtype, double value) {
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (is_float(dtype)) return HalfFormat(dtype).encode(value);
  if (std::isnan(value)) return 0;
  const int width = std::min(8 * size_of(dtype), 53);
  const double lowest = is_signed(dtype) ? -power_of_two(width - 1) : 0;
  const double rounded = std::clamp(std::rint(value), lowest, lowest + power_of_two(width) - 1);
  return low_bits(dtype, static_cast<std::uint64_t>(static_cast<std::int64_t>(rounded)));
}

double round_to(DType dtype, double value) { return decode(dtype, encode(dtype, value)); }

Array round_to(DType dtype, Array array) {
  for (double& value : array.values) value = round_to(dtype, value);
  return array;
}

std::uint64_t scale_word(float scale, int offset) {
  const auto nine_bits = static_cast<std::uint64_t>((offset + 512) % 512);
  return (1ULL << 46) | (nine_bits << 37) | (std::bit_cast<std::uint32_t>(scale) & scale_bits);
}

Array scale_values(DType dtype, Array stored) {
  if (is_float(dtype)) return stored;
  for (double& value : stored.values) value = decode(DType::f32, encode(dtype, value) & scale_bits);
  return stored;
}

}  // namespace tilewright::reference
