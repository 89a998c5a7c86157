// Comparisons for EXPECT_TRUE. All need equal shapes, and NaN and infinity in the same places.
#pragma once

#include <gtest/gtest.h>

#include "support/test_tensor.h"

namespace tilewright::test {

/// The promised relative L2 error of an output of that type; 0 for integers.
double tolerance(DType dtype);

/// |actual - expected| / |expected| in the L2 norm, over the finite elements of `expected`.
double relative_l2(const Array& actual, const Array& expected);

/// Every element is equal. Zeros of either sign are equal, and so are all NaNs.
testing::AssertionResult equal(const Array& actual, const Array& expected);

/// Every element has those bits, except that a NaN may stand for another: which of two NaNs an instruction keeps
/// depends on the order that the compiler gave its operands.
testing::AssertionResult same_bits(const TestTensor& actual, const Bits& expected);

/// The relative L2 error is at most `bound`.
testing::AssertionResult close(const Array& actual, const Array& expected, double bound);

/// Each element is what `dtype` makes of some value within `slack` of the expected one.
testing::AssertionResult rounds_from(const Array& actual, DType dtype, const Array& expected, const Array& slack);

}  // namespace tilewright::test
