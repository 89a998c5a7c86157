// The nodes that only move floats.
#include "translation.h"

namespace tilewright::onnx {
namespace {

void identity(Translation& t, const Node& node) { t.give(node, t.value(node, 0)); }

void reshape(Translation& t, const Node& node) {
  const Integers old = t.shape_of(t.value(node, 0));
  Integers shape = t.integers(node, 1);
  for (std::size_t axis = 0; axis < shape.size() && node.integer("allowzero", 0) == 0; ++axis) {
    require(shape[axis] != 0 || axis < old.size(), "it copies an axis that does not exist");
    if (shape[axis] == 0) shape[axis] = old[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = product_of(old) / std::max<std::int64_t>(1, TensorDesc(DType::f32, Dims(shape)).element_count());
  }
  t.give(node, t.reshape(t.value(node, 0), shape));
}

void flatten(Translation& t, const Node& node) {
  const Integers shape = t.shape_of(t.value(node, 0));
  const std::int64_t axis = node.integer("axis", 1);
  const Integers parts =
      around(shape, axis == std::ssize(shape) ? shape.size() : axis_of(axis, shape.size()), shape.size());
  t.give(node, t.reshape(t.value(node, 0), {parts[0], parts[1]}));
}

Integers axes_of(const Translation& t, const Node& node) {
  return node.has(1) ? t.integers(node, 1) : node.attribute("axes", Integers());
}

void squeeze(Translation& t, const Node& node) {
  Integers shape = t.shape_of(t.value(node, 0));
  const Integers axes = axes_of(t, node);
  for (const std::int64_t axis : axes) shape[axis_of(axis, shape.size())] = -1;
  std::erase(shape, axes.empty() ? 1 : -1);
  t.give(node, t.reshape(t.value(node, 0), shape));
}

void unsqueeze(Translation& t, const Node& node) {
  const Integers old = t.shape_of(t.value(node, 0));
  const Integers axes = axes_of(t, node);
  Integers shape(old.size() + axes.size(), -1);
  for (const std::int64_t axis : axes) shape[axis_of(axis, shape.size())] = 1;
  for (const std::int64_t extent : old) *std::ranges::find(shape, -1) = extent;
  t.give(node, t.reshape(t.value(node, 0), shape));
}

void transpose(Translation& t, const Node& node) {
  Integers reversed(t.shape_of(t.value(node, 0)).size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  t.give(node, t.graph.permute(t.value(node, 0), Dims(node.attribute("perm", reversed))));
}

void concat(Translation& t, const Node& node) {
  std::vector<Value> parts;
  for (const ValueId input : node.inputs) {
    // PyTorch lets an empty vector join anything.
    if (t.shape_of(t.value_of(input)) != Integers{0}) parts.push_back(t.value_of(input));
  }
  if (parts.empty()) parts.push_back(t.value(node, 0));
  t.give(node,
         t.graph.concatenate(parts, static_cast<int>(axis_of(node.integer("axis", 1), t.shape_of(parts[0]).size()))));
}

void slice(Translation& t, const Node& node) {
  Value x = t.value(node, 0);
  const Integers shape = t.shape_of(x);
  const Integers starts = t.integers(node, 1);
  for (std::size_t index = 0; index < starts.size(); ++index) {
    const std::size_t axis = node.has(3) ? axis_of(t.integers(node, 3).at(index), shape.size()) : index;
    x = t.graph.slice(x, static_cast<int>(axis), sliced(starts[index], t.integers(node, 2).at(index), shape.at(axis)),
                      node.has(4) ? t.integers(node, 4).at(index) : 1);
  }
  t.give(node, x);
}

void split(Translation& t, const Node& node) {
  const Value x = t.value(node, 0);
  const std::size_t axis = axis_of(node.integer("axis", 0), t.shape_of(x).size());
  const std::int64_t extent = t.shape_of(x)[axis];
  Integers sizes = node.has(1) ? t.integers(node, 1) : node.attribute("split", Integers());
  if (sizes.empty()) {
    const auto count = std::ssize(node.outputs);
    sizes.assign(node.outputs.size(), (extent + count - 1) / count);
    sizes.back() = extent - sizes[0] * (count - 1);
  }
  require(sizes.size() == node.outputs.size(), "it does not have a size for each output");
  std::int64_t first = 0;
  for (std::size_t index = 0; index < sizes.size(); first += sizes[index++]) {
    require(sizes[index] >= 0 && sizes[index] <= extent - first, "its sizes do not add up");
    t.give(node, t.graph.slice(x, static_cast<int>(axis), {first, first + sizes[index]}), index);
  }
  require(first == extent, "its sizes do not add up");
}

void check_gather(const Model& model, const Node& node) {
  require(model.input(node, 1).shape->empty(), "it takes more than one index");
}

void gather(Translation& t, const Node& node) {
  Integers shape = t.shape_of(t.value(node, 0));
  const std::size_t axis = axis_of(node.integer("axis", 0), shape.size());
  const auto index = static_cast<std::int64_t>(axis_of(t.integers(node, 1)[0], static_cast<std::size_t>(shape[axis])));
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  t.give(node, t.reshape(t.graph.slice(t.value(node, 0), static_cast<int>(axis), {index, index + 1}), shape));
}

constexpr Rule rules[] = {
    {"Identity", 1, "f", identity},    {"Reshape", 5, "fi", reshape},
    {"Flatten", 1, "f", flatten},      {"Squeeze", 1, "fi", squeeze},
    {"Unsqueeze", 1, "fi", unsqueeze}, {"Transpose", 1, "f", transpose},
    {"Concat", 4, "f", concat},        {"Slice", 10, "fiiiI", slice, check_steps},
    {"Split", 2, "fi", split},         {"Gather", 1, "fI", gather, check_gather},
};

}  // namespace

void check_steps(const Model& model, const Node& slice) {
  require(!slice.has(4) ||
              std::ranges::all_of(model.input(slice, 4).integers(), [](std::int64_t step) { return step > 0; }),
          "it runs backwards");
}

std::span<const Rule> view_rules() { return rules; }

}  // namespace tilewright::onnx
