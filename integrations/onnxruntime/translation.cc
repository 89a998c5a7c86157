#include "translation.h"

namespace tilewright::onnx {
namespace {

using Type = ValueInfo::Type;

/// Some rules add two axes.
constexpr std::size_t most_axes = max_rank - 2;

bool gives(const Model& model, const Node& node, Type type) {
  return !node.outputs.empty() && node.outputs[0] != absent && model.values[node.outputs[0]].type == type;
}

const Rule* rule_for(const Model& model, const Node& node) {
  const auto among = [&](std::initializer_list<std::span<const Rule>> tables) -> const Rule* {
    for (const std::span<const Rule> rules : tables) {
      const auto found = std::ranges::find(rules, node.operation, &Rule::operation);
      if (found != rules.end()) return &*found;
    }
    return nullptr;
  };
  if (gives(model, node, Type::integers)) return among({shape_rules()});
  return among({layer_rules(), window_rules(), resampling_rules(), view_rules()});
}

char role_of(const Rule& rule, std::size_t input) { return rule.inputs[std::min(input, rule.inputs.size() - 1)]; }

void check_input(const ValueInfo& value, char role, bool follows_from_shapes) {
  if (role == '-') return;
  const bool is_float = role == 'f' || role == 'F';
  require(value.type == (is_float ? Type::floats : Type::integers),
          is_float ? "an input is not float32" : "an index is not int64");
  require(value.is_constant || (role != 'F' && role != 'I'), "a weight or a parameter is not constant");
  require(role != 's' || follows_from_shapes || value.is_constant, "it computes on integers that are no shape");
  require(!value.shape || value.shape->size() <= (is_float ? most_axes : 1), "an input has too many axes");
}

/// Where all shapes are fixed, a trial finds whatever else a Graph would refuse.
void try_out(const Model& model, const Node& node, const Rule& rule) {
  Translation trial(model, ConvAlgorithm::automatic);
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId input = node.inputs[index];
    if (input == absent || model.values[input].is_constant || role_of(rule, index) == '-') continue;
    if (model.values[input].type != Type::floats || !model.values[input].is_fixed()) return;
    trial.add_input(input, *model.values[input].shape);
  }
  trial.add(node);
}

}  // namespace

bool has_rule(const Model& model, const Node& node) { return rule_for(model, node) != nullptr; }

std::vector<std::string> find_obstacles(const Model& model) {
  std::vector<std::string> obstacles;
  std::vector<bool> follows_from_shapes(model.values.size());
  for (const Node& node : model.nodes) {
    std::string& obstacle = obstacles.emplace_back();
    try {
      const Rule* rule = rule_for(model, node);
      require(rule != nullptr, "there is no rule for it");
      require(node.version >= rule->since, "its operator set is too old");
      for (std::size_t index = 0; index < node.inputs.size(); ++index) {
        if (!node.has(index)) continue;
        check_input(model.input(node, index), role_of(*rule, index), follows_from_shapes[node.inputs[index]]);
      }
      const auto outputs = std::ranges::count_if(node.outputs, [](ValueId id) { return id != absent; });
      require(outputs == (node.operation == "Split" ? std::ssize(node.outputs) : 1), "it has further outputs");
      require(!gives(model, node, Type::other), "its output is not float32");
      if (rule->check != nullptr) rule->check(model, node);
      try_out(model, node, *rule);
      follows_from_shapes[node.outputs[0]] = gives(model, node, Type::integers);
    } catch (const Error& error) {
      obstacle = error.what();
    }
  }
  return obstacles;
}

void Translation::add(const Node& node) {
  try {
    rule_for(model, node)->translate(*this, node);
    if (const auto made = values_.find(node.outputs[0]); made != values_.end())
      static_cast<void>(shape_of(made->second));
  } catch (const Error& error) {
    throw Error(node.operation + " '" + node.name + "': " + error.what());
  }
}

Value Translation::value_of(ValueId id) {
  if (!values_.contains(id)) values_[id] = graph.constant(model.values[id].tensor());
  return values_[id];
}

Known Translation::known_of(ValueId id) const {
  const ValueInfo& value = model.values[id];
  return value.is_constant ? Known{*value.shape, value.integers()} : known_.at(id);
}

}  // namespace tilewright::onnx
