#pragma once

#include <cstdint>
#include <vector>

#include "reference/array.h"
#include "support/guarded_buffer.h"
#include "tilewright/tensor.h"

namespace tilewright::test {

using reference::Array;
using reference::Shape;

inline Dims to_dims(const Shape& shape) { return Dims(std::span(shape)); }
inline Shape to_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

/// The bits of each element, in row-major order.
using Bits = std::vector<std::uint32_t>;

/// A strided tensor in a guarded buffer that just spans it. Every byte starts as poison, which is NaN for floats.
class TestTensor {
 public:
  explicit TestTensor(const TensorDesc& desc, Guard guard = Guard::back);
  /// Dense, holding `values` rounded to `dtype`.
  TestTensor(DType dtype, const Array& values, Guard guard = Guard::back);

  [[nodiscard]] const TensorDesc& desc() const { return desc_; }
  [[nodiscard]] void* data() const { return origin_; }
  [[nodiscard]] Tensor view() const { return {origin_, desc_}; }

  /// Rounds to the element type. Where a zero stride makes elements share an address, the last one wins.
  void write(const Array& values);
  [[nodiscard]] Array read() const;
  /// For elements of up to four bytes.
  void write_bits(const Bits& bits);
  [[nodiscard]] Bits bits() const;

  /// Fills elements and gaps with poison.
  void poison();
  /// Whether every accessible byte that belongs to no element is still poison.
  [[nodiscard]] bool gaps_intact() const;
  /// Whether the elements, too, are still poison.
  [[nodiscard]] bool untouched() const;
  /// From now on a write faults.
  void make_read_only() const { buffer_.make_read_only(); }

 private:
  TensorDesc desc_;
  GuardedBuffer buffer_;
  std::byte* origin_;
};

}  // namespace tilewright::test
