// Turning ONNX nodes into a Graph, for one shape of each input.
//
// Nothing can be handed back to ONNX Runtime once it runs. So a rule's check must refuse, from what is known when the
// model is loaded, every node that its translation would not compute exactly at some valid shape.
#pragma once

#include <deque>
#include <string_view>

#include "model.h"
#include "tilewright/error.h"
#include "tilewright/graph.h"

namespace tilewright::onnx {

inline void require(bool holds, const char* fault) {
  if (!holds) throw Error(fault);
}

/// Integers are known while planning: they are shapes, and what is computed from those.
struct Known {
  Integers shape{};
  Integers values{};
};

class Translation {
 public:
  Translation(const Model& source, ConvAlgorithm for_convolutions) : model(source), algorithm(for_convolutions) {}

  void add_input(ValueId id, const Integers& shape) { values_[id] = graph.input({DType::f32, Dims(shape)}); }
  void add_input(ValueId id, Known known) { known_[id] = std::move(known); }
  /// Throws, with the node's name, if its inputs do not fit.
  void add(const Node& node);

  Value value_of(ValueId id);
  [[nodiscard]] Known known_of(ValueId id) const;
  [[nodiscard]] Integers shape_of(Value value) const {
    const Dims shape = graph.desc(value).shape;
    return {shape.begin(), shape.end()};
  }

  // The rest is for rules.
  Value value(const Node& node, std::size_t input) { return value_of(node.inputs[input]); }
  [[nodiscard]] Integers integers(const Node& node, std::size_t input) const {
    return known_of(node.inputs[input]).values;
  }
  /// The default stands for an input that is left out.
  [[nodiscard]] ConstTensor constant(const Node& node, std::size_t input) const {
    return node.has(input) ? model.input(node, input).tensor() : ConstTensor();
  }
  /// Keeps the values for as long as it lives.
  ConstTensor hold(std::vector<float> floats, const Integers& shape) {
    return {held_.emplace_back(std::move(floats)).data(), {DType::f32, Dims(shape)}};
  }
  /// For a result that is empty, or comes from an empty input.
  Value filled(const Integers& shape, float value) {
    return graph.expand(graph.constant(hold({value}, Integers(shape.size(), 1))), Dims(shape));
  }
  Value reshape(Value x, const Integers& shape) { return shape_of(x) == shape ? x : graph.reshape(x, Dims(shape)); }
  void give(const Node& node, Value result, std::size_t output = 0) { values_[node.outputs[output]] = result; }
  void give(const Node& node, Known result) { known_[node.outputs[0]] = std::move(result); }

  const Model& model;
  ConvAlgorithm algorithm;
  Graph graph;

 private:
  std::map<ValueId, Value> values_;
  std::map<ValueId, Known> known_;
  std::deque<std::vector<float>> held_;
};

struct Rule {
  std::string_view operation;
  int since;  ///< the oldest version of the operation that it knows
  /// A letter for each input, of which the last also serves any more. f: floats; F: constant floats; i: integers;
  /// I: constant integers; s: integers that follow from shapes and constants alone; -: anything, since it is not read.
  std::string_view inputs;
  void (*translate)(Translation&, const Node&);
  /// Throws why not.
  void (*check)(const Model&, const Node&) = nullptr;
};

// Each is in a file of its own.
std::span<const Rule> layer_rules();
std::span<const Rule> window_rules();
std::span<const Rule> resampling_rules();
std::span<const Rule> view_rules();
/// For nodes that give integers.
std::span<const Rule> shape_rules();

bool has_rule(const Model& model, const Node& node);

/// For each node, why it cannot be translated; empty if it can.
std::vector<std::string> find_obstacles(const Model& model);

/// Counts a negative axis from the end.
inline std::size_t axis_of(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  require(axis >= -count && axis < count, "an axis does not exist");
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

/// The shape [before, extent, after] of three axes, of which the middle one joins those from `first` to before `end`.
inline Integers around(const Integers& shape, std::size_t first, std::size_t end) {
  const std::span all(shape);
  return {product_of(all.first(first)), product_of(all.subspan(first, end - first)), product_of(all.subspan(end))};
}

void check_steps(const Model& model, const Node& slice);

/// The indices that a Slice with a positive step takes of an axis.
inline Range sliced(std::int64_t start, std::int64_t end, std::int64_t extent) {
  const auto clamped = [extent](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + extent : at, 0, extent);
  };
  return {clamped(start), std::max(clamped(start), clamped(end))};
}

}  // namespace tilewright::onnx
