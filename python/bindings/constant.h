#pragma once

#include <cstddef>

#include "array.h"
#include "lru_cache.h"
#include "tilewright/plan.h"

namespace tilewright::python {

/// A private copy of a weight, with the packed forms that plans have asked for.
class Constant {
 public:
  explicit Constant(const Argument& weight);

  [[nodiscard]] const Array& array() const { return array_; }
  /// Releases the GIL if it has to pack.
  PackedWeight packed_for(const WeightedPlan& plan);
  [[nodiscard]] std::size_t packed_bytes() const;

 private:
  static constexpr std::size_t max_packed_forms = 4;

  Array array_;
  LruCache<PackedWeight> packed_{max_packed_forms};
};

/// Null if `value` is something else.
Constant* as_constant(nb::handle value);

}  // namespace tilewright::python
