#include "graph/rewrites.h"

namespace tilewright::detail {

void copy_outputs(Nodes& nodes) {
  std::vector<bool> taken(nodes.all.size());
  for (GraphOutput& output : nodes.outputs) {
    const Node& source = nodes.all[output.value];
    if (source.is_computed() && !taken[output.value] && source.value.dtype == output.desc.dtype) {
      taken[output.value] = true;
      continue;
    }
    Node copy{node::Pass{}, {output.value}, {output.desc.dtype, output.desc.shape}, source.name};
    output.value = nodes.all.size();
    nodes.all.push_back(std::move(copy));
  }
}

}  // namespace tilewright::detail
