// A scale word packs a scale and an offset in 64 bits: bits 13 to 31 are the top 19 bits of the scale as a float32,
// bits 37 to 45 are the offset in two's complement, and bit 46 is set. Operators read the scale alone. They do not
// need bit 46, but on the CPU they refuse an integer of magnitude 1 to 2^28 - 1, which was surely meant as a factor.
#pragma once

#include <cstdint>

namespace tilewright {

enum class ScaleRounding { truncate, nearest_even };

/// The offset is rounded to nearest even and clamped to [-256, 255]. Throws for NaN or infinity.
std::uint64_t make_scale_word(float scale, float offset = 0, ScaleRounding rounding = ScaleRounding::truncate);

float scale_of_word(std::uint64_t word);
int offset_of_word(std::uint64_t word);

}  // namespace tilewright
