#pragma once

#include <cstddef>
#include <optional>

#include "array.h"
#include "lru_cache.h"
#include "tilewright/plan.h"

namespace tilewright::python {

/// A weight that never changes, with the packed forms that plans have asked for.
class Constant {
 public:
  /// Keeps a private copy.
  explicit Constant(const Argument& weight);
  /// Keeps no plain form, so it serves only as a weight on the CPU. For each packing, make() returns the values in an
  /// array of that type, shape and strides.
  Constant(const TensorDesc& desc, nb::callable make);

  [[nodiscard]] const Array& array() const { return array_; }
  /// The number of the CUDA device that holds it, if one does.
  [[nodiscard]] std::optional<int> gpu() const { return gpu_; }
  /// Releases the GIL if it has to pack.
  PackedWeight packed_for(const WeightedPlan& plan);
  [[nodiscard]] std::size_t packed_bytes() const;

 private:
  static constexpr std::size_t max_packed_forms = 4;

  Array array_;
  nb::callable make_;
  std::optional<int> gpu_;
  LruCache<PackedWeight> packed_{max_packed_forms};
};

/// Null if `value` is something else.
Constant* as_constant(nb::handle value);

}  // namespace tilewright::python
