#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "support/test_tensor.h"

namespace tilewright::test {

/// Whether a tensor is read or written. Only one that is read may have a zero stride.
enum class Use { input, output };

/// A seed gives the same draws on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next();
  /// Both ends are included.
  std::int64_t integer(std::int64_t lowest, std::int64_t highest);
  double real(double lowest, double highest);
  bool one_in(int count) { return integer(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[integer(0, std::ssize(choices) - 1)];
  }

  /// From 1 to `highest`, leaning to 1 and to the neighbours of vector widths.
  std::int64_t extent(std::int64_t highest);
  Shape permutation(int size);
  DType float_type() { return pick({DType::f32, DType::f16, DType::bf16}); }
  Guard guard() { return pick({Guard::front, Guard::back}); }

  Array reals(const Shape& shape, double lowest = -1, double highest = 1);
  Array integers(const Shape& shape, std::int64_t lowest, std::int64_t highest);

  /// Often dense; otherwise with axes reordered, reversed, spread out or (for an input) broadcast.
  TensorDesc strided(DType dtype, const Shape& shape, Use use);
  /// A read-only tensor with such strides. Rounding and zero strides change `values`: read() tells what it holds.
  TestTensor input(DType dtype, const Array& values);
  /// A tensor with such strides, full of poison.
  TestTensor output(DType dtype, const Shape& shape);

 private:
  std::uint64_t state_;
};

}  // namespace tilewright::test
