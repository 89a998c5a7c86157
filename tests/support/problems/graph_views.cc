// Views, and the runs of nodes that a Network rewrites.
#include <cmath>
#include <numeric>

#include "reference/activation.h"
#include "reference/matmul.h"
#include "support/problems/graph_nodes.h"

namespace tilewright::test {
namespace {

using std::int64_t;
using Arrays = std::vector<Array>;

std::string text_of(const Shape& values) { return to_string(to_dims(values)); }

Shape draw_order(Random& random, std::size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t axis = 1; axis < rank; ++axis) std::swap(order[axis], order[random.next() % (axis + 1)]);
  return order;
}

Array elementwise(const Arrays& in, BinaryOp op) {
  const Shape shape = reference::broadcast_shapes(in[0].shape, in[1].shape);
  Array result = broadcast_to(in[0], shape);
  const Array other = broadcast_to(in[1], shape);
  for (int64_t i = 0; i < result.size(); ++i)
    result[i] = op == BinaryOp::add ? result[i] + other[i] : result[i] * other[i];
  return result;
}

}  // namespace

void NodeDraws::slice(std::size_t x, int axis, Range range, int64_t step) {
  add("slice" + text_of({axis, range.begin, range.end, step}), graph_.slice(values_[x].value, axis, range, step), {x},
      [&](const Arrays& in) {
        return along(in[0], axis, (range.size() + step - 1) / step,
                     [&](const reference::Line& line, int64_t i) { return line[range.begin + i * step]; });
      });
}

void NodeDraws::permute(std::size_t x, const Shape& order) {
  add("permute" + text_of(order), graph_.permute(values_[x].value, to_dims(order)), {x},
      [&](const Arrays& in) { return transpose(in[0], order); });
}

void NodeDraws::reshape_to(std::size_t x, const Shape& shape) {
  add("reshape" + text_of(shape), graph_.reshape(values_[x].value, to_dims(shape)), {x},
      [&](const Arrays& in) { return reshape(in[0], shape); });
}

void NodeDraws::expand(std::size_t x, int axis, int64_t extent) {
  Shape shape = shape_of(x);
  shape[axis] = extent;
  add("expand" + text_of(shape), graph_.expand(values_[x].value, to_dims(shape)), {x},
      [&](const Arrays& in) { return broadcast_to(in[0], shape); });
}

void NodeDraws::view(std::size_t x) {
  Shape shape = shape_of(x);
  const auto axis = static_cast<int>(random_.integer(0, std::ssize(shape) - 1));
  const int64_t begin = random_.integer(0, shape[axis] - 1);
  switch (random_.integer(0, 3)) {
    case 0:
      return slice(x, axis, {begin, random_.integer(begin + 1, shape[axis])}, random_.pick({1, 1, 2}));
    case 1:
      return permute(x, draw_order(random_, shape.size()));
    case 2:
      slice(x, axis, {begin, begin + 1});
      return expand(last(), axis, random_.integer(1, 3));
    default:
      // A factor moves from one axis to another, which may be new.
      int64_t factor = random_.integer(1, shape[axis]);
      while (shape[axis] % factor != 0) --factor;
      shape[axis] /= factor;
      if (shape.size() < 5 && random_.one_in(2)) shape.insert(shape.begin() + axis, 1);
      shape[random_.next() % shape.size()] *= factor;
      return reshape_to(x, shape);
  }
}

/// Channels go into the width.
void NodeDraws::shuffle(std::size_t x) {
  const Shape shape = shape_of(x);
  const int64_t factor = shape[1] % 2 == 0 ? 2 : (shape[1] % 3 == 0 ? 3 : 1);
  Shape parts = shape, order{0, 1}, result = shape;
  parts[1] = result[1] = shape[1] / factor;
  parts.insert(parts.begin() + 2, factor);
  for (int64_t axis = 3; axis < std::ssize(parts); ++axis) order.push_back(axis);
  order.push_back(2);
  result.back() *= factor;
  reshape_to(x, parts);
  permute(last(), order);
  reshape_to(last(), result);
}

void NodeDraws::repeat_edges(std::size_t x) {
  const Shape shape = shape_of(x);
  const auto axis = static_cast<int>(random_.integer(2, std::ssize(shape) - 1));
  std::vector<std::size_t> parts{x};
  for (const bool before : {true, true, false}) {
    if (random_.one_in(3)) continue;
    const int64_t index = random_.one_in(10) ? shape[axis] / 2 : (before ? 0 : shape[axis] - 1);
    slice(x, axis, {index, index + 1});
    if (random_.one_in(2)) expand(last(), axis, 2);
    parts.insert(before ? parts.begin() : parts.end(), last());
  }
  join(parts, axis);
  if (values_.back().exact.size() < 12000) conv(last());
}

void NodeDraws::scaled_norm(std::size_t x) {
  const std::size_t rank = shape_of(x).size();
  const Shape order = draw_order(random_, rank);
  permute(x, order);
  const auto axis = static_cast<int>(random_.next() % rank);
  const Shape shape = shape_of(last());
  constexpr double least = 0.5;
  add("normalize " + std::to_string(axis), graph_.normalize(values_.back().value, axis, least), {last()},
      [&](const Arrays& in) {
        return along(in[0], axis, shape[axis], [&](const reference::Line& line, int64_t i) {
          return line[i] / std::fmax(least, std::sqrt(std::inner_product(line.begin(), line.end(), line.begin(), 0.0)));
        });
      });
  while (!random_.one_in(3)) {
    const std::size_t before = last(), varied = random_.one_in(6) ? rank - 1 : axis;
    Shape vector(rank - varied, 1);
    if (!random_.one_in(4)) vector[0] = shape[varied];
    std::vector<std::size_t> operands{before, value_of_shape(vector, before)};
    if (random_.one_in(3)) std::swap(operands[0], operands[1]);
    const BinaryOp op = random_.pick({BinaryOp::add, BinaryOp::multiply});
    add(std::string(name_of(op)), graph_.combine(op, values_[operands[0]].value, values_[operands[1]].value), operands,
        [&](const Arrays& in) { return elementwise(in, op); });
  }
  Shape back(rank);
  for (std::size_t at = 0; at < rank; ++at) back[order[at]] = static_cast<int64_t>(at);
  permute(last(), random_.one_in(6) ? order : back);
}

void NodeDraws::matmul(std::size_t x) {
  Shape shape = shape_of(x);
  // Long sums would outgrow the errors that add() assumes.
  if (shape.back() > 8) return gate(x);
  shape.end()[-2] = shape.back();
  shape.back() = random_.integer(1, 5);
  if (random_.one_in(3)) shape.erase(shape.begin());
  const std::size_t other = value_of_shape(shape, x);
  add("matmul", graph_.matmul(values_[x].value, values_[other].value), {x, other},
      [&](const Arrays& in) { return reference::matmul(in[0], in[1], {}, {}); });
}

void NodeDraws::gate(std::size_t x) {
  const Activation sigmoid = Activation::Kind::sigmoid;
  add("sigmoid", graph_.activate(values_[x].value, sigmoid), {x},
      [&](const Arrays& in) { return reference::activate(in[0], sigmoid); });
  add("multiply", graph_.multiply(values_[x].value, values_.back().value), {x, last()},
      [&](const Arrays& in) { return elementwise(in, BinaryOp::multiply); });
}

}  // namespace tilewright::test
