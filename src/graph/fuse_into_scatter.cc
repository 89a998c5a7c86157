#include "graph/rewrites.h"

namespace tilewright::detail {
namespace {

/// Whether `producer` can finish with what `pass` does. A scatter scales, adds and activates, once each and in that
/// order.
bool can_finish(const Node& producer, const Node& pass) {
  if (!producer.is_computed() || producer.value.dtype != pass.value.dtype) return false;
  if (producer.as<node::Softmax>() != nullptr || producer.as<node::Concatenate>() != nullptr) return false;
  if (producer.is_row_major()) return false;
  if (producer.activation.kind != Activation::Kind::none) return false;
  if (producer.residual && (pass.residual || pass.input_norm)) return false;
  if (pass.input_norm) return pass.input_norm->is_fixed() && producer.as<node::Convolve>() != nullptr;
  return !pass.residual || producer.slides() || producer.as<node::Pass>() != nullptr;
}

}  // namespace

void fuse_into_scatter(Nodes& nodes) {
  const std::vector<int> reads = nodes.count_reads();
  for (Node& pass : nodes.all) {
    if (pass.as<node::Pass>() == nullptr) continue;
    const auto fits = [&](NodeId id) { return reads[id] == 1 && can_finish(nodes.all[id], pass); };
    NodeId& source = pass.operands[0];
    // Taking the later term of a sum leaves the order of the work, and so the memory held, as it was written.
    if (pass.residual && fits(*pass.residual) && (*pass.residual > source || !fits(source)))
      std::swap(source, *pass.residual);
    if (!fits(source)) continue;
    // The producer moves to the pass's place, where the residual exists.
    Node merged = nodes.all[source];
    if (pass.input_norm) merged.as<node::Convolve>()->batch_norms.push_back(*pass.input_norm);
    if (pass.residual) merged.residual = pass.residual;
    merged.activation = pass.activation;
    pass = std::move(merged);
  }
}

}  // namespace tilewright::detail
