// Each addition to a float32 sum may lose half of its last place, and terms that are alike lose it the same way. So the
// error grows in step with the number of additions, and no sum may take very many.
#pragma once

#include "cpu/scatter.h"

namespace tilewright::detail {

/// Sums that a kernel makes part by part. They start afresh after each *lap* of a few parts, and the laps are added up
/// in float64. Sums of a single lap cost no time and no memory.
class LongSum {
 public:
  /// For kernels that add to the sums once per part.
  static constexpr Index usual_lap = 64;

  explicit LongSum(Index parts, Index lap = usual_lap) : parts_(parts), lap_(lap) {}

  [[nodiscard]] bool has_laps() const { return parts_ > lap_; }
  /// The bytes of totals that carry() needs for so many sums.
  [[nodiscard]] Index totals_size(Index count) const { return has_laps() ? count * Index{sizeof(double)} : 0; }

  /// Whether the kernel adds this part to the sums, rather than overwrite them.
  [[nodiscard]] bool accumulates(Index part) const { return divide(part, lap_).rest > 0; }
  /// Call this after each part. After the last, `sums` are complete. `totals` are dense and row-major.
  void carry(Index part, Sums sums, Index rows, Index columns, std::byte* totals) const {
    if (has_laps() && (part + 1 == parts_ || !accumulates(part + 1))) end_lap(part, sums, rows, columns, totals);
  }

 private:
  void end_lap(Index part, Sums sums, Index rows, Index columns, std::byte* totals) const;

  Index parts_;
  Index lap_;
};

}  // namespace tilewright::detail
