#include "graph/rewrites.h"

namespace tilewright::detail {

void prune(Nodes& nodes) {
  std::vector<bool> needed(nodes.all.size());
  for (const GraphOutput& output : nodes.outputs) needed[output.value] = true;
  for (NodeId id = nodes.all.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId read : nodes.all[id].reads()) needed[read] = true;
  }
  std::vector<NodeId> new_ids(nodes.all.size());
  NodeId count = 0;
  for (NodeId id = 0; id < nodes.all.size(); ++id) {
    if (!needed[id]) continue;
    Node& kept = nodes.all[id];
    for (NodeId& operand : kept.operands) operand = new_ids[operand];
    if (kept.residual) kept.residual = new_ids[*kept.residual];
    if (count != id) nodes.all[count] = std::move(kept);
    new_ids[id] = count++;
  }
  nodes.all.erase(nodes.all.begin() + static_cast<std::ptrdiff_t>(count), nodes.all.end());
  for (GraphOutput& output : nodes.outputs) output.value = new_ids[output.value];
}

}  // namespace tilewright::detail
