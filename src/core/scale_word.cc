#include "tilewright/scale_word.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/check.h"

namespace tilewright {
namespace {

constexpr std::uint32_t scale_mask = 0xFFFFE000;
constexpr int offset_shift = 37;
constexpr std::uint64_t offset_mask = 0x1FF;
constexpr std::uint64_t marker = std::uint64_t{1} << 46;

}  // namespace

std::uint64_t make_scale_word(float scale, float offset, ScaleRounding rounding) {
  detail::require(std::isfinite(scale) && std::isfinite(offset),
                  "make_scale_word: scale and offset must be finite, got ", scale, " and ", offset);
  auto bits = std::bit_cast<std::uint32_t>(scale);
  if (rounding == ScaleRounding::nearest_even) {
    const std::uint32_t rounded = (bits + 0xFFF + (bits >> 13 & 1)) & scale_mask;
    if (std::isfinite(std::bit_cast<float>(rounded))) bits = rounded;
  }
  const auto whole = static_cast<std::int64_t>(std::nearbyint(std::clamp(offset, -256.0F, 255.0F)));
  return marker | (static_cast<std::uint64_t>(whole) & offset_mask) << offset_shift | (bits & scale_mask);
}

float scale_of_word(std::uint64_t word) { return std::bit_cast<float>(static_cast<std::uint32_t>(word) & scale_mask); }

int offset_of_word(std::uint64_t word) {
  const auto field = static_cast<int>(word >> offset_shift & offset_mask);
  return field < 256 ? field : field - 512;
}

}  // namespace tilewright
