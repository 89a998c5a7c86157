// What a float64 result allows an output to be, and the kinds of data that problems are filled with.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>

#include "support/random.h"
#include "support/test_tensor.h"
#include "tilewright/activation.h"

namespace tilewright::test {

enum class Data {
  small_integers,  ///< every float32 sum is exact, in any order
  reals,           ///< from -1 to 1; for int8, its whole range
  non_finite,      ///< reals with a few NaNs and infinities
  extremes,        ///< magnitudes from 2^-24 to 2^15, the range of float16; for int8, its two ends
};

inline Data finite(Data data) { return data == Data::non_finite ? Data::reals : data; }

Array draw_values(Random& random, Data data, DType dtype, const Shape& shape);

/// `scales` as a tensor of `dtype` stores them. Scale words get offsets, which operators ignore.
Array stored_scales(Random& random, DType dtype, Array scales);

Array absolute(Array array);

/// The judge of an output that is rounded once from float32.
struct Expected {
  Array values;
  Array slack;                   ///< how far each element may be off before it is rounded
  bool well_conditioned = true;  ///< the relative L2 promise applies: the result is not a leftover of cancellation

  static Expected exactly(const Array& values);
  /// Each value comes from `roundings` float32 operations on terms whose absolute values add up to its `magnitude`.
  static Expected summed(const Array& values, Array magnitude, std::int64_t roundings);
  /// [N,C,2], for values that are [N,C,...] and finite.
  static Expected channel_statistics(const Array& values);

  /// These follow the values through one more step in float32.
  [[nodiscard]] Expected plus(const std::optional<Array>& addend) const;
  [[nodiscard]] Expected activated(const Activation& activation) const;

  testing::AssertionResult operator()(const TestTensor& output) const;
};

}  // namespace tilewright::test
