// Element types by their definitions, in arithmetic rather than bit tricks.
#pragma once

#include <cstdint>

#include "reference/array.h"
#include "tilewright/dtype.h"

namespace tilewright::reference {

/// The value of the element held in the low bits of `bits`.
double decode(DType dtype, std::uint64_t bits);

/// The bits of the nearest element, ties to even. Floats overflow to infinity. Integers saturate, and NaN becomes 0.
std::uint64_t encode(DType dtype, double value);

double round_to(DType dtype, double value);
Array round_to(DType dtype, Array array);

/// The scale word for `scale`, truncated, and an offset from -256 to 255.
std::uint64_t scale_word(float scale, int offset = 0);

/// The scales that a tensor of `dtype` stands for: floats as they are, i64 and u64 read as scale words.
Array scale_values(DType dtype, Array stored);

}  // namespace tilewright::reference
