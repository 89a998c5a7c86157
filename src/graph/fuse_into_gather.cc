#include "graph/rewrites.h"

namespace tilewright::detail {

void fuse_into_gather(Nodes& nodes) {
  const std::vector<int> reads = nodes.count_reads();
  for (Node& reader : nodes.all) {
    if (!reader.slides()) continue;
    // A resizing reads each input several times, and does little else.
    if (const auto* resample = reader.as<node::Resample>();
        resample != nullptr && std::holds_alternative<Resizing>(resample->how))
      continue;
    const Node& pass = nodes.all[reader.operands[0]];
    if (pass.as<node::Pass>() == nullptr || pass.residual || reads[reader.operands[0]] != 1) continue;
    reader.input_norm = pass.input_norm;
    reader.input_activation = pass.activation;
    reader.operands = pass.operands;
  }
}

}  // namespace tilewright::detail
