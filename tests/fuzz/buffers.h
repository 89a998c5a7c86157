// Heap memory for the tensors of a plan that was accepted, so that AddressSanitizer watches its run.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "fuzz/choices.h"

namespace tilewright::test {

/// Ends a case that would take long to run.
struct TooLarge {};

class Buffers {
 public:
  /// Every byte is 0x3C, which is a plain number in each type.
  Tensor input(const std::optional<TensorDesc>& desc) {
    if (!desc) return {};
    const Range span = span_of(*desc);
    std::byte* lowest = bytes(static_cast<std::size_t>(span.size() * size_of(desc->dtype))).data();
    return {lowest - span.begin * size_of(desc->dtype), *desc};
  }

  /// Also checks that no two of its elements share an address.
  Tensor output(const std::optional<TensorDesc>& desc) {
    if (!desc) return {};
    const Range span = span_of(*desc);
    std::vector<bool> taken(static_cast<std::size_t>(span.size()));
    for (std::int64_t flat = 0, count = desc->element_count(); flat < count; ++flat) {
      std::int64_t offset = -span.begin, rest = flat;
      for (int axis = 0; axis < desc->rank(); rest /= desc->shape[axis++]) {
        offset += rest % desc->shape[axis] * desc->strides[axis];
      }
      expect(!taken[offset], "an output that overlaps itself is refused");
      taken[offset] = true;
    }
    return input(desc);
  }

  std::span<std::byte> bytes(std::size_t size) {
    if (size > (2 << 20)) throw TooLarge();
    return blocks_.emplace_back(size, std::byte{0x3C});
  }

 private:
  /// In elements, from element (0, 0, ...).
  static Range span_of(const TensorDesc& desc) {
    if (desc.element_count() == 0) return {};
    Range span{0, 1};
    for (int axis = 0; axis < desc.rank(); ++axis) {
      const std::int64_t reach = (desc.shape[axis] - 1) * desc.strides[axis];
      (reach < 0 ? span.begin : span.end) += reach;
    }
    if (desc.element_count() > 4096 || span.size() > 65536) throw TooLarge();
    return span;
  }

  std::vector<std::vector<std::byte>> blocks_;
};

}  // namespace tilewright::test
