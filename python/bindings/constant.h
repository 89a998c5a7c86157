#pragma once

#include <cstddef>
#include <optional>

#include "array.h"
#include "lru_cache.h"
#include "tilewright/fingerprint.h"
#include "tilewright/plan.h"
#include "tilewright/weight_store.h"

namespace tilewright::python {

/// A weight that never changes, with the packed forms that plans have asked for.
class Constant {
 public:
  /// Keeps a private copy.
  explicit Constant(const Argument& weight);

  [[nodiscard]] const Array& array() const { return array_; }
  /// The number of the CUDA device that holds it, if one does.
  [[nodiscard]] std::optional<int> gpu() const { return gpu_; }
  /// Releases the GIL if it has to pack.
  PackedWeight packed_for(const WeightedPlan& plan);
  /// For the networks of one node that it is the weight of.
  [[nodiscard]] const WeightStore& store() const { return store_; }
  /// Found once. None if it is not dense.
  std::optional<Fingerprint> identity();
  [[nodiscard]] std::size_t packed_bytes() const;

 private:
  static constexpr std::size_t max_packed_forms = 4;

  Array array_;
  std::optional<Fingerprint> identity_;
  WeightStore store_{0};
  std::optional<int> gpu_;
  LruCache<PackedWeight> packed_{max_packed_forms};
};

/// Null if `value` is something else.
Constant* as_constant(nb::handle value);

}  // namespace tilewright::python
