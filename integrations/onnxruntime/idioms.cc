#include <cmath>
#include <numbers>

#include "model.h"

namespace tilewright::onnx {
namespace {

class Finder {
 public:
  explicit Finder(Model& model) : model_(model), makers_(model.values.size()), readers_(model.values.size()) {
    for (Node& node : model.nodes) {
      for (const ValueId input : node.inputs) {
        if (input != absent) readers_[input].push_back(&node);
      }
      for (const ValueId output : node.outputs) {
        if (output != absent) makers_[output] = &node;
      }
    }
  }

  /// x * (1 + erf(x / sqrt(2))) / 2, with the half taken at any place.
  void gelu(Node& erf) {
    Node* scaled = only_maker(erf.inputs[0]);
    if (scaled == nullptr) return;
    constexpr float root = std::numbers::sqrt2_v<float>;
    const bool divides = scaled->operation == "Div" && is_number(scaled->inputs[1], root);
    const ValueId x = divides ? scaled->inputs[0] : beside_number(scaled, "Mul", 1 / root);
    Node* sum = only_reader(erf, "Add");
    Node* first = x != absent && beside_number(sum, "Add", 1) != absent ? only_reader(*sum, "Mul") : nullptr;
    if (first == nullptr) return;
    const ValueId factor = other(*first, *sum);
    if (Node* half = only_maker(factor); beside_number(half, "Mul", 0.5F) == x)
      return replace({scaled, &erf, sum, half, first}, {.operation = "Gelu", .inputs = {x}});
    Node* second = only_reader(*first, "Mul");
    if (second == nullptr) return;
    const ValueId last = other(*second, *first);
    if ((factor == x && is_number(last, 0.5F)) || (is_number(factor, 0.5F) && last == x))
      replace({scaled, &erf, sum, first, second}, {.operation = "Gelu", .inputs = {x}});
  }

  /// Reshape to [N,groups,-1], InstanceNormalization, Reshape back, and perhaps Mul and Add.
  void group_norm(Node& norm) {
    Node* split = only_maker(norm.inputs[0]);
    Node* back = only_reader(norm, "Reshape");
    if (split == nullptr || back == nullptr || split->operation != "Reshape" || split->inputs.size() != 2) return;
    if (!is_float_constant(norm.inputs[1]) || !is_float_constant(norm.inputs[2])) return;
    const ValueId x = split->inputs[0];
    const std::optional<Integers> shape = model_.values[x].shape;
    const auto groups = static_cast<std::int64_t>(model_.input(norm, 1).count());
    if (!shape || shape->size() < 3 || groups == 0 || (*shape)[1] < groups || (*shape)[1] % groups != 0) return;
    if (model_.input(norm, 2).count() != model_.input(norm, 1).count()) return;
    if (!splits_groups(*split, *shape, groups) || !restores(*back, x)) return;

    std::vector<float> gamma;
    std::vector<float> beta;
    for (std::int64_t channel = 0; channel < (*shape)[1]; ++channel) {
      const auto group = static_cast<std::size_t>(channel / ((*shape)[1] / groups));
      gamma.push_back(model_.input(norm, 1).floats()[group]);
      beta.push_back(model_.input(norm, 2).floats()[group]);
    }
    std::vector<Node*> run{split, &norm, back};
    for (const bool multiplies : {true, false}) {
      Node* next = only_reader(*run.back(), multiplies ? "Mul" : "Add");
      if (next == nullptr || !is_per_channel(other(*next, *run.back()), *shape)) continue;
      const std::span<const float> values = model_.values[other(*next, *run.back())].floats();
      for (std::size_t at = 0; at < values.size(); ++at) {
        if (multiplies) gamma[at] *= values[at];
        beta[at] = multiplies ? beta[at] * values[at] : beta[at] + values[at];
      }
      run.push_back(next);
    }
    // It still reads the shape, so that the node which makes that stays in its part.
    replace(run, {.operation = "GroupNormalization",
                  .inputs = {x, model_.add_constant(gamma), model_.add_constant(beta), back->inputs[1]},
                  .attributes = {{"num_groups", groups}, {"epsilon", norm.attribute("epsilon", 1e-5F)}}});
  }

  /// A product with a constant matrix, plus a constant for each column.
  void linear(Node& product) {
    Node* sum = only_reader(product, "Add");
    if (sum == nullptr || !is_float_constant(product.inputs[1]) || !is_float_constant(other(*sum, product))) return;
    const Integers& weight = *model_.input(product, 1).shape;
    if (weight.size() == 2 && model_.values[other(*sum, product)].shape == Integers{weight[1]})
      replace({&product, sum},
              {.operation = "MatMul", .inputs = {product.inputs[0], product.inputs[1], other(*sum, product)}});
  }

 private:
  [[nodiscard]] bool is_private(ValueId value) const {
    return value < readers_.size() && readers_[value].size() == 1 && !model_.values[value].is_output;
  }
  [[nodiscard]] Node* only_maker(ValueId value) const { return is_private(value) ? makers_[value] : nullptr; }
  [[nodiscard]] Node* only_reader(const Node& node, const char* operation) const {
    Node* reader = is_private(node.outputs[0]) ? readers_[node.outputs[0]][0] : nullptr;
    // Before version 7, arithmetic had other rules for broadcasting.
    return reader != nullptr && reader->operation == operation && reader->inputs.size() == 2 &&
                   !reader->attributes.contains("broadcast")
               ? reader
               : nullptr;
  }
  /// The input of a node of two that does not come from `maker`.
  static ValueId other(const Node& node, const Node& maker) {
    return node.inputs[node.inputs[0] == maker.outputs[0] ? 1 : 0];
  }

  [[nodiscard]] bool is_float_constant(ValueId id) const {
    return id != absent && model_.values[id].is_constant && model_.values[id].type == ValueInfo::Type::floats;
  }
  [[nodiscard]] bool is_number(ValueId id, float number) const {
    return is_float_constant(id) && model_.values[id].shape->empty() &&
           std::abs(model_.values[id].floats()[0] - number) <= 2e-7F * number;
  }
  /// The other input of such a node with that number, if it is one.
  [[nodiscard]] ValueId beside_number(const Node* node, const char* operation, float number) const {
    if (node == nullptr || node->operation != operation) return absent;
    if (is_number(node->inputs[0], number)) return node->inputs[1];
    return is_number(node->inputs[1], number) ? node->inputs[0] : absent;
  }
  [[nodiscard]] bool is_per_channel(ValueId id, const Integers& shape) const {
    if (!is_float_constant(id)) return false;
    const ValueInfo& value = model_.values[id];
    const std::size_t rank = value.shape->size();
    return (rank == shape.size() || rank + 1 == shape.size()) && (*value.shape)[rank + 1 - shape.size()] == shape[1] &&
           value.count() == static_cast<std::size_t>(shape[1]) &&
           std::ranges::all_of(value.floats(), [](float each) { return std::isfinite(each); });
  }

  [[nodiscard]] bool splits_groups(const Node& reshape, const Integers& shape, std::int64_t groups) const {
    const ValueInfo& target = model_.input(reshape, 1);
    if (!target.is_constant || target.count() != 3) return false;
    const Integers extents = target.integers();
    const bool keeps_batch =
        extents[0] == 0 ? reshape.integer("allowzero", 0) == 0 : extents[0] > 0 && extents[0] == shape[0];
    return keeps_batch && extents[1] == groups;
  }
  [[nodiscard]] bool restores(const Node& reshape, ValueId x) const {
    const ValueInfo& target = model_.input(reshape, 1);
    if (target.is_constant) return model_.values[x].is_fixed() && target.integers() == model_.values[x].shape;
    const Node* maker = makers_[reshape.inputs[1]];
    return maker != nullptr && maker->operation == "Shape" && maker->inputs[0] == x &&
           maker->integer("start", 0) == 0 && !maker->attributes.contains("end");
  }

  /// The last of the run becomes `made`, and the others lose their operation.
  static void replace(const std::vector<Node*>& run, Node made) {
    made.name = run.back()->name;
    made.version = 21;
    made.outputs = run.back()->outputs;
    for (Node* node : run) {
      made.sources.insert(made.sources.end(), node->sources.begin(), node->sources.end());
      node->operation.clear();
    }
    *run.back() = std::move(made);
  }

  Model& model_;
  std::vector<Node*> makers_;
  std::vector<std::vector<Node*>> readers_;
};

}  // namespace

void find_idioms(Model& model) {
  Finder finder(model);
  for (Node& node : model.nodes) {
    if (node.operation == "Erf") finder.gelu(node);
    if (node.operation == "InstanceNormalization") finder.group_norm(node);
    if (node.operation == "MatMul" && node.inputs.size() == 2) finder.linear(node);
  }
  std::erase_if(model.nodes, [](const Node& node) { return node.operation.empty(); });
}

}  // namespace tilewright::onnx
