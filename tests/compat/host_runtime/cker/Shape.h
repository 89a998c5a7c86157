// Stands in for the Shape.h of a runtime that has its own. It has only two of the documented accessors, so that
// BatchMatMul cannot come to depend on the Shape beside it.
#pragma once

#include <cstdint>

namespace nnfw::cker {

struct Shape {
  [[nodiscard]] std::int32_t DimensionsCount() const { return 2; }
  [[nodiscard]] std::int32_t Dims(int axis) const { return axis == 0 ? rows : columns; }

  const std::int32_t rows;
  const std::int32_t columns;
};

}  // namespace nnfw::cker
