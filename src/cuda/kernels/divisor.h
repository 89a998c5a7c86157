#pragma once

#include <bit>
#include <cstdint>

#include "core/integers.h"

namespace tilewright::detail::gpu {

/// Divides by a multiplication and a shift (Granlund and Montgomery, 1994). A GPU has no instruction that divides.
class Divisor {
 public:
  /// An empty extent is never divided by, and is taken as 1.
  explicit Divisor(Index value = 1) : value_(value > 0 ? value : 1) {
    const auto positive = static_cast<std::uint64_t>(value_);
    shift_ = static_cast<int>(std::bit_width(positive - 1));
    factor_ = static_cast<std::uint64_t>((((__uint128_t{1} << shift_) - positive) << 64) / positive) + 1;
  }

  [[nodiscard]] constexpr Index value() const { return value_; }

  /// For a >= 0.
  [[nodiscard]] constexpr Quotient divide(Index a) const {
    const auto positive = static_cast<std::uint64_t>(a);
    const auto high = static_cast<std::uint64_t>(__uint128_t{positive} * factor_ >> 64);
    const auto whole = static_cast<Index>((high + positive) >> shift_);
    return {whole, a - whole * value_};
  }

 private:
  Index value_;
  std::uint64_t factor_;
  int shift_;
};

/// The same in 32 bits, where the product of the two numbers is below 2^31.
class SmallDivisor {
 public:
  struct Result {
    int whole;
    int rest;
  };

  explicit SmallDivisor(Index value = 1)
      : value_(static_cast<int>(value)), factor_(static_cast<std::uint32_t>((Index{1} << 31) / value + 1)) {}

  [[nodiscard]] constexpr int value() const { return value_; }

  [[nodiscard]] constexpr Result divide(int a) const {
    const auto whole = static_cast<int>(std::uint64_t{2 * static_cast<std::uint32_t>(a)} * factor_ >> 32);
    return {whole, a - whole * value_};
  }

 private:
  int value_;
  std::uint32_t factor_;
};

}  // namespace tilewright::detail::gpu
