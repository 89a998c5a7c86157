// Operations that models spell out in several steps.
#include <algorithm>
#include <cmath>

#include "graph/rewrites.h"

namespace tilewright::detail {
namespace {

/// A constant's value for each index of one axis of `shape`, if it varies along no other and is finite.
std::optional<std::vector<float>> along_axis(const Node& constant, const Dims& shape, int axis) {
  const auto* given = constant.as<node::Constant>();
  if (given == nullptr || constant.value.element_count() == 0) return {};
  const TensorDesc& desc = given->tensor.desc();
  const int own = axis - (shape.size() - desc.rank());
  const bool varies = own >= 0 && desc.shape[own] > 1;
  if (desc.element_count() != (varies ? shape[axis] : 1)) return {};
  const TensorDesc vector(desc.dtype, {shape[axis]}, {varies ? desc.strides[own] : 0});
  std::vector<float> values = floats_of({given->tensor.data(), vector}, shape[axis], 0);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return {};
  return values;
}

/// The selection, if it takes every element of its operand once.
const node::Select* permutation_of(const Nodes& nodes, const Node& view) {
  const auto* how = view.as<node::Select>();
  if (how == nullptr) return nullptr;
  const Dims& whole = nodes.all[view.operands[0]].value.shape;
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (view.value.shape[axis] != whole[static_cast<int>(how->order[axis])] || how->steps[axis] != 1) return nullptr;
  }
  return how;
}

/// Whether `part` is the slice of `whole` at `index` on an axis, any number of times.
bool repeats_slice(const Nodes& nodes, NodeId part, NodeId whole, int axis, Index index) {
  const Node& view = nodes.all[part];
  const auto* how = view.as<node::Select>();
  if (how == nullptr || view.operands[0] != whole) return false;
  node::Select expected(view.value.rank());
  expected.starts[axis] = index;
  expected.steps[axis] = view.value.shape[axis] > 1 ? 0 : how->steps[axis];
  return how->order == expected.order && how->starts == expected.starts && how->steps == expected.steps;
}

/// If the parts of a concatenation around number `middle` only repeat its edges.
std::optional<Padding> padding_around(const Nodes& nodes, const Node& joined, std::size_t middle) {
  const int axis = joined.as<node::Concatenate>()->axis;
  const NodeId whole = joined.operands[middle];
  const Index extent = nodes.all[whole].value.shape[axis];
  Dims before;
  while (before.size() < joined.value.rank() - 2) before.push_back(0);
  Dims after = before;
  for (std::size_t index = 0; index < joined.operands.size(); ++index) {
    if (index == middle) continue;
    const NodeId part = joined.operands[index];
    if (!repeats_slice(nodes, part, whole, axis, index < middle ? 0 : extent - 1)) return {};
    (index < middle ? before : after)[axis - 2] += nodes.all[part].value.shape[axis];
  }
  return Padding{before, after, PadMode::replicate};
}

}  // namespace

void find_silu(Nodes& nodes) {
  for (Node& product : nodes.all) {
    const auto* combine = product.as<node::Combine>();
    if (combine == nullptr || combine->op != BinaryOp::multiply) continue;
    for (const std::size_t side : {0U, 1U}) {
      const NodeId x = product.operands[side];
      const Node& gate = nodes.all[product.operands[1 - side]];
      if (gate.as<node::Pass>() == nullptr || gate.activation.kind != Activation::Kind::sigmoid ||
          gate.operands[0] != x)
        continue;
      product = {.operation = node::Pass{},
                 .operands = {x},
                 .value = product.value,
                 .name = product.name,
                 .activation = Activation::Kind::silu};
      break;
    }
  }
}

void fold_into_norms(Nodes& nodes) {
  const std::vector<int> reads = nodes.count_reads();
  for (Node& reader : nodes.all) {
    const auto* combine = reader.as<node::Combine>();
    if (combine == nullptr || (combine->op != BinaryOp::multiply && combine->op != BinaryOp::add)) continue;
    const bool multiplies = combine->op == BinaryOp::multiply;
    const std::size_t side = nodes.all[reader.operands[0]].as<node::ChannelNorm>() != nullptr ? 0 : 1;
    Node merged = nodes.all[reader.operands[side]];
    auto* norm = merged.as<node::ChannelNorm>();
    if (norm == nullptr || reads[reader.operands[side]] != 1 || merged.value != reader.value) continue;
    const auto factors = along_axis(nodes.all[reader.operands[1 - side]], reader.value.shape, norm->axis);
    if (!factors) continue;
    const Index channels = std::ssize(*factors);
    std::vector<float> gamma = floats_of(norm->gamma.tensor, channels, 1);
    std::vector<float> beta = floats_of(norm->beta.tensor, channels, 0);
    for (std::size_t at = 0; at < gamma.size(); ++at) {
      if (multiplies) gamma[at] *= (*factors)[at];
      beta[at] = multiplies ? beta[at] * (*factors)[at] : beta[at] + (*factors)[at];
    }
    norm->gamma = hold(std::move(gamma), {DType::f32, {channels}});
    norm->beta = hold(std::move(beta), {DType::f32, {channels}});
    reader = std::move(merged);
  }
}

void cancel_permutations(Nodes& nodes) {
  const std::vector<int> reads = nodes.count_reads();
  for (Node& outer : nodes.all) {
    const node::Select* back = permutation_of(nodes, outer);
    if (back == nullptr || reads[outer.operands[0]] != 1) continue;
    const Node& middle = nodes.all[outer.operands[0]];
    if (middle.as<node::ChannelNorm>() == nullptr) continue;
    const Node& inner = nodes.all[middle.operands[0]];
    const node::Select* forth = permutation_of(nodes, inner);
    if (forth == nullptr) continue;
    const auto through = [&](Index axis) { return forth->order[static_cast<int>(axis)]; };
    if (!std::ranges::equal(back->order, node::Select(outer.value.rank()).order, {}, through)) continue;
    node::ChannelNorm norm = *middle.as<node::ChannelNorm>();
    norm.axis = static_cast<int>(through(norm.axis));
    outer = {norm, inner.operands, outer.value, middle.name};
  }
}

void find_padding(Nodes& nodes) {
  const std::vector<int> reads = nodes.count_reads();
  for (const Node& reader : nodes.all) {
    if (reader.as<node::Convolve>() == nullptr || !reader.slides() || reads[reader.operands[0]] != 1) continue;
    Node& joined = nodes.all[reader.operands[0]];
    const auto* how = joined.as<node::Concatenate>();
    if (how == nullptr || how->axis < 2 || joined.value.element_count() == 0) continue;
    for (std::size_t middle = 0; middle < joined.operands.size(); ++middle) {
      if (const std::optional<Padding> padding = padding_around(nodes, joined, middle)) {
        joined = {node::Resample{*padding}, {joined.operands[middle]}, joined.value, joined.name};
        break;
      }
    }
  }
}

}  // namespace tilewright::detail
