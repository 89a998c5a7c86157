#include "tilewright/scale_word.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"

namespace tilewright {
namespace {

constexpr std::uint32_t scale_mask = 0xFFFFE000;
constexpr int offset_shift = 37;
constexpr std::uint64_t offset_mask = 0x1FF;
constexpr std::uint64_t marker = std::uint64_t{1} << 46;

/// Some callers give a float's bits without the marker, so its absence proves nothing. But as such a word, an integer
/// of less than this magnitude has a scale that is below 3e-29, above 1e29 in magnitude, or NaN.
constexpr std::int64_t least_word = 1 << 28;

/// The first small integer along the axes from `axis` on, or 0 if there is none. 0 means the same either way.
std::int64_t find_integer(const std::int64_t* values, const TensorDesc& desc, int axis) {
  if (axis == desc.rank()) return *values > -least_word && *values < least_word ? *values : 0;
  const std::int64_t extent = desc.strides[axis] == 0 ? 1 : desc.shape[axis];
  for (std::int64_t index = 0; index < extent; ++index) {
    if (const std::int64_t found = find_integer(values + index * desc.strides[axis], desc, axis + 1)) return found;
  }
  return 0;
}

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

void detail::check_scale_words(std::string_view name, const ConstTensor& tensor) {
  const TensorDesc& desc = tensor.desc();
  if (is_float(desc.dtype) || desc.device != Device::cpu || desc.element_count() == 0) return;
  const std::int64_t integer = find_integer(static_cast<const std::int64_t*>(tensor.data()), desc, 0);
  require(integer == 0, name, " is ", desc.dtype, ", so it is read as scale words, but it holds the plain integer ",
          integer, ", which as a scale word means ", scale_of_word(static_cast<std::uint64_t>(integer)),
          "; to multiply by ", integer, ", give floats, or the words that make_scale_word makes of them");
}

}  // namespace tilewright
