#include "claims.h"

#include <set>

#include "translation.h"

namespace tilewright::onnx {
namespace {

using Part = std::vector<std::size_t>;

// What a part gains and costs is counted in multiplies.
constexpr double least_gain = 2e6;
constexpr double per_crossing_element = 100;
/// ONNX Runtime fuses transformers in ways that Tilewright does not, so products without a gain count against a part.
constexpr double least_gain_per_multiply = 0.1;

/// Guesses, for what is not known when a model is loaded.
constexpr double free_extent = 64;
double elements_of(const ValueInfo& value, std::size_t first_axis, std::size_t usual_axes) {
  const Integers shape = value.shape.value_or(Integers(first_axis + usual_axes, -1));
  double count = 1;
  for (std::size_t axis = first_axis; axis < shape.size(); ++axis)
    count *= shape[axis] >= 0 ? static_cast<double>(shape[axis]) : (axis == 0 ? 1 : free_extent);
  return count;
}

struct Work {
  double multiplies = 0;
  double gain = 0;
};

Work work_of(const Model& model, const Node& node) {
  const ValueInfo& y = model.values[node.outputs[0]];
  if (node.operation == "MatMul" || node.operation == "Gemm") {
    const std::optional<Integers>& a = model.input(node, 0).shape;
    return {elements_of(y, 0, 3) * (a && !a->empty() && a->back() > 0 ? static_cast<double>(a->back()) : free_extent)};
  }
  if (node.operation != "Conv" && node.operation != "ConvTranspose") return {};
  const Integers& weight = *model.input(node, 1).shape;
  const std::size_t axes = weight.size() - 2;
  const ValueInfo& grid = node.operation == "Conv" ? y : model.input(node, 0);
  const double batch = grid.shape && (*grid.shape)[0] > 0 ? static_cast<double>((*grid.shape)[0]) : 1;
  const double multiplies = batch * elements_of(grid, 2, axes) * static_cast<double>(product_of(weight));
  // On a plane, ONNX Runtime's kernels are near the peak, and only Winograd's method beats them.
  const std::int64_t taps = product_of(std::span(weight).subspan(2));
  const bool has_overlap = taps >= 4 * product_of(node.attribute("strides", Integers()));
  const bool saves = axes == 2 && has_overlap && weight[1] >= 16;
  return {multiplies, multiplies * (axes == 3 ? 1 : (saves ? 0.5 : 0))};
}

bool pays(const Model& model, const Part& part, const std::vector<std::set<std::size_t>>& readers) {
  Work total;
  std::set<ValueId> made;
  std::set<ValueId> crossing;
  const std::set<std::size_t> members(part.begin(), part.end());
  for (const std::size_t index : part) {
    const Node& node = model.nodes[index];
    const Work work = work_of(model, node);
    total = {total.multiplies + work.multiplies, total.gain + work.gain};
    for (const ValueId input : node.inputs) {
      if (input != absent && !made.contains(input) && !model.values[input].is_constant) crossing.insert(input);
    }
    for (const ValueId output : node.outputs) {
      made.insert(output);
      if (output != absent && !std::ranges::includes(members, readers[output])) crossing.insert(output);
    }
  }
  double cost = least_gain;
  for (const ValueId id : crossing) {
    if (model.values[id].type == ValueInfo::Type::floats)
      cost += per_crossing_element * elements_of(model.values[id], 0, 0);
  }
  return total.gain >= cost && total.gain >= least_gain_per_multiply * total.multiplies;
}

/// A node's *stage* is the most times that a path to it passes between the two providers. Nodes of one stage that read
/// each other form a part, so a path that leaves a part can never come back.
std::vector<Part> connected_parts(const Model& model, const std::vector<std::string>& obstacles) {
  std::vector<std::size_t> makers(model.values.size(), absent);
  std::vector<std::size_t> stages(model.nodes.size());
  std::vector<std::size_t> leaders(model.nodes.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader_of = [&](std::size_t index) {
    while (leaders[index] != index) index = leaders[index] = leaders[leaders[index]];
    return index;
  };
  for (std::size_t index = 0; index < model.nodes.size(); ++index) {
    const Node& node = model.nodes[index];
    const bool is_ours = obstacles[index].empty();
    std::vector<std::size_t> before;
    for (const ValueId input : node.inputs) {
      if (input != absent && makers[input] != absent) before.push_back(makers[input]);
    }
    // Ours are the odd stages, so what is computed from constants and inputs alone does not put a node later.
    stages[index] = is_ours ? 1 : 0;
    for (const std::size_t maker : before)
      stages[index] = std::max(stages[index], stages[maker] + (obstacles[maker].empty() != is_ours ? 1 : 0));
    for (const std::size_t maker : before) {
      if (is_ours && stages[maker] == stages[index]) leaders[leader_of(maker)] = leader_of(index);
    }
    for (const ValueId output : node.outputs) {
      if (output != absent) makers[output] = index;
    }
  }
  std::map<std::size_t, Part> by_leader;
  for (std::size_t index = 0; index < model.nodes.size(); ++index) {
    if (obstacles[index].empty()) by_leader[leader_of(index)].push_back(index);
  }
  std::vector<Part> parts;
  parts.reserve(by_leader.size());
  for (auto& [leader, part] : by_leader) parts.push_back(std::move(part));
  return parts;
}

}  // namespace

Claims choose_parts(const Model& model, bool all) {
  Claims claims{{}, find_obstacles(model)};
  std::vector<std::set<std::size_t>> readers(model.values.size());
  for (std::size_t index = 0; index < model.nodes.size(); ++index) {
    for (const ValueId input : model.nodes[index].inputs) {
      if (input != absent) readers[input].insert(index);
    }
  }
  for (Part& part : connected_parts(model, claims.reasons)) {
    if (all || pays(model, part, readers)) {
      claims.parts.push_back(std::move(part));
      continue;
    }
    for (const std::size_t index : part) claims.reasons[index] = "its part of the model would gain too little";
  }
  return claims;
}

}  // namespace tilewright::onnx
