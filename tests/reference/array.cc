#include "reference/array.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace tilewright::reference {
namespace {

std::int64_t flatten(const Shape& index, const Shape& shape) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

Array::Array(Shape extents, double fill) : shape(std::move(extents)), values(element_count(shape), fill) {}

Array::Array(Shape extents, std::vector<double> elements) : shape(std::move(extents)), values(std::move(elements)) {
  if (size() != element_count(shape)) throw std::logic_error("reference: the values do not fill the shape");
}

double Array::at(const Shape& index) const { return (*this)[flatten(index, shape)]; }

double& Array::at(const Shape& index) { return (*this)[flatten(index, shape)]; }

void advance(Shape& index, const Shape& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return;
    index[axis] = 0;
  }
}

Shape unflatten(std::int64_t flat, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

Array along(const Array& array, int axis, std::int64_t size,
            const std::function<double(const Line&, std::int64_t)>& element) {
  Shape shape = array.shape;
  const std::int64_t extent = shape[axis], inner = element_count({shape.begin() + axis + 1, shape.end()});
  shape[axis] = size;
  Array result(shape);
  Line line(static_cast<std::size_t>(extent));
  for (std::int64_t number = 0; number * size < result.size(); ++number) {
    const auto at = [&](std::int64_t length, std::int64_t i) {
      return (number / inner * length + i) * inner + number % inner;
    };
    for (std::int64_t i = 0; i < extent; ++i) line[i] = array[at(extent, i)];
    for (std::int64_t i = 0; i < size; ++i) result[at(size, i)] = element(line, i);
  }
  return result;
}

Array reshape(const Array& array, const Shape& shape) { return {shape, array.values}; }

Array transpose(const Array& array, const Shape& order) {
  Shape shape;
  for (const std::int64_t axis : order) shape.push_back(array.shape[axis]);
  Array result(shape);
  Shape index(shape.size()), source(shape.size());
  for (double& value : result.values) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) source[order[axis]] = index[axis];
    value = array.at(source);
    advance(index, shape);
  }
  return result;
}

Array broadcast_to(const Array& array, const Shape& shape) {
  if (broadcast_shapes(array.shape, shape) != shape) throw std::logic_error("reference: cannot broadcast");
  const Shape from = with_rank(array.shape, shape.size());
  Array result(shape);
  Shape index(shape.size()), source(shape.size());
  for (double& value : result.values) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) source[axis] = from[axis] == 1 ? 0 : index[axis];
    value = array[flatten(source, from)];
    advance(index, shape);
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  Shape result = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != result[axis]) throw std::logic_error("reference: cannot broadcast");
  }
  return result;
}

}  // namespace tilewright::reference
