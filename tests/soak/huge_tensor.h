// A reference cannot compute 2^31 results. So the data repeats along one axis, and the reference computes a *model* of
// three periods: the first, any inner one, and the last. A period is no power of two in bytes, so an offset that wraps
// at 32 bits lands on other values.
#pragma once

#include <gtest/gtest.h>

#include "support/test_tensor.h"

namespace tilewright::test {

/// `period` three times along `axis`.
Array model_of(const Array& period, int axis);

/// A dense float16 tensor that has its model's shape, but for the number of periods along one axis.
class HugeTensor {
 public:
  /// Full of NaN.
  HugeTensor(const Shape& model, int axis, std::int64_t periods, std::span<std::byte> memory);

  [[nodiscard]] const TensorDesc& desc() const { return desc_; }
  [[nodiscard]] Tensor view() const { return {data_, desc_}; }

  /// Repeats the first period of `model`.
  void fill(const Array& model);
  /// Whether the first two periods and the last are close to `model`, and all others have the bits of the second.
  [[nodiscard]] testing::AssertionResult matches(const Array& model, double bound) const;

 private:
  [[nodiscard]] std::uint16_t* period(std::int64_t line, std::int64_t index) const {
    return data_ + (line * periods_ + index) * length_;
  }

  std::int64_t lines_;   // the product of the axes before the long one
  std::int64_t length_;  // of one period within a line
  std::int64_t periods_;
  TensorDesc desc_;
  std::uint16_t* data_;
};

/// `size` bytes of addresses that all lead to the same few megabytes, for an output that is not looked at.
class Drain {
 public:
  explicit Drain(std::size_t size);

  [[nodiscard]] void* data() const { return addresses_.pages().data(); }

 private:
  GuardedBuffer addresses_;
};

}  // namespace tilewright::test
