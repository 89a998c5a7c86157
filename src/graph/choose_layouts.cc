// Values have their channels innermost. A view moves those to another axis, and what is computed from it element by
// element follows, so that nothing is transposed.
#include <algorithm>
#include <utility>

#include "core/tensor_checks.h"
#include "graph/rewrites.h"

namespace tilewright::detail {
namespace {

/// Dense, with its axes in the order that those of `like` have in memory.
TensorDesc dense_like(const TensorDesc& value, TensorDesc like) {
  like.shape = value.shape;
  TensorDesc desc = value;
  if (value.element_count() == 0) return desc;
  Index stride = 1;
  // Axes that were expanded come last.
  for (const bool is_expanded : {false, true}) {
    for (const Index each : innermost_first(like)) {
      const auto axis = static_cast<int>(each);
      if ((like.strides[axis] == 0) != is_expanded) continue;
      desc.strides[axis] = stride;
      stride *= value.shape[axis];
    }
  }
  return desc;
}

bool can_follow(const Node& node) {
  if (node.as<node::Pass>() != nullptr) return !node.input_norm;
  return node.as<node::Convolve>() == nullptr && node.as<node::Resample>() == nullptr;
}

/// The layout for the copy that a reshape needs, in the shape of its operand.
TensorDesc copy_layout(const TensorDesc& operand, const TensorDesc& value) {
  const Dims order = innermost_first(operand);
  const bool ends_in_channels = !order.empty() && order[0] == operand.rank() - 1;
  const std::optional<TensorDesc> preferred = reshaped(value.channels_last(), operand.shape);
  return preferred && !ends_in_channels ? *preferred : TensorDesc(operand.dtype, operand.shape);
}

}  // namespace

void choose_layouts(Nodes& nodes) {
  std::vector<Node> given = std::exchange(nodes.all, {});
  std::vector<NodeId> new_ids(given.size());
  std::vector<bool> is_moved;  // by new number: whether its channels may be on another axis
  std::vector<const TensorDesc*> outputs(given.size());
  for (const GraphOutput& output : nodes.outputs) outputs[output.value] = &output.desc;
  const auto append = [&](Node made, bool moved) {
    nodes.all.push_back(std::move(made));
    is_moved.push_back(moved);
    return nodes.all.size() - 1;
  };

  for (NodeId id = 0; id < given.size(); ++id) {
    Node& each = given[id];
    for (NodeId& operand : each.operands) operand = new_ids[operand];
    if (each.residual) each.residual = new_ids[*each.residual];
    bool moved = each.is_view();
    if (const auto* input = each.as<node::Input>()) {
      each.layout = input->desc;
    } else if (const auto* constant = each.as<node::Constant>()) {
      each.layout = constant->tensor.desc();
    } else if (const auto* select = each.as<node::Select>()) {
      each.layout = select->of(nodes.all[each.operands[0]].layout, each.value.shape);
    } else if (each.as<node::Reshape>() != nullptr) {
      NodeId& source = each.operands[0];
      if (const TensorDesc from = nodes.all[source].layout; !reshaped(from, each.value.shape)) {
        source = append({.operation = node::Pass{},
                         .operands = {source},
                         .value = nodes.all[source].value,
                         .name = each.name,
                         .layout = copy_layout(from, each.value)},
                        true);
      }
      each.layout = reshaped(nodes.all[source].layout, each.value.shape).value_or(TensorDesc());
      nodes.all[nodes.root_of(source)].is_pinned = true;
    } else if (outputs[id] != nullptr) {
      each.layout = *outputs[id];
    } else if (each.is_row_major()) {
      each.layout = each.value;
      moved = true;
    } else {
      const std::vector<NodeId> reads = each.reads();
      const auto leader = std::ranges::find_if(reads, [&](NodeId read) {
        const Dims& shape = nodes.all[read].value.shape;
        return is_moved[read] && (shape == each.value.shape || each.as<node::Concatenate>() != nullptr);
      });
      each.layout = each.value.channels_last();
      moved = can_follow(each) && leader != reads.end();
      if (moved) {
        const TensorDesc& like = nodes.all[*leader].layout;
        const TensorDesc own = dense_like(nodes.all[*leader].value, like);
        // Where the channels are back on their axis, the usual layout serves.
        moved = own.element_count() > 1 && innermost_first(own)[0] != 1;
        if (moved) each.layout = dense_like(each.value, like);
      }
    }
    new_ids[id] = append(std::move(each), moved);
  }
  for (GraphOutput& output : nodes.outputs) output.value = new_ids[output.value];
}

}  // namespace tilewright::detail
