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

/// The relative L2 error is at most `bound`.
testing::AssertionResult close(const Array& actual, const Array& expected, double bound);

/// Each element is what `dtype` makes of some value within `slack` of the expected one.
testing::AssertionResult rounds_from(const Array& actual, DType dtype, const Array& expected, const Array& slack);

}  // namespace tilewright::test
