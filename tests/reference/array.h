// The oracle works on dense row-major arrays of doubles. It is written to be obviously right, and takes nothing from
// the library but the names in its enums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace tilewright::reference {

using Shape = std::vector<std::int64_t>;

std::int64_t element_count(const Shape& shape);

/// A double holds every value of every element type exactly, scale words included.
struct Array {
  Array() = default;
  explicit Array(Shape extents, double fill = 0);
  Array(Shape extents, std::vector<double> elements);

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(values.size()); }
  double operator[](std::int64_t flat) const { return values[static_cast<std::size_t>(flat)]; }
  double& operator[](std::int64_t flat) { return values[static_cast<std::size_t>(flat)]; }
  [[nodiscard]] double at(const Shape& index) const;
  double& at(const Shape& index);

  Shape shape;
  std::vector<double> values;
};

/// Steps `index` to the next one in row-major order.
void advance(Shape& index, const Shape& shape);

/// The index of the element at position `flat` in row-major order.
Shape unflatten(std::int64_t flat, const Shape& shape);

using Line = std::vector<double>;
/// Replaces each line along `axis` by one of `size` elements, of which number i is element(line, i).
Array along(const Array& array, int axis, std::int64_t size,
            const std::function<double(const Line&, std::int64_t)>& element);

/// These act as their namesakes in NumPy.
Array reshape(const Array& array, const Shape& shape);
Array transpose(const Array& array, const Shape& order);
Array broadcast_to(const Array& array, const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace tilewright::reference
