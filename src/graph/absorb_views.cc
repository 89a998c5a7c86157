#include "graph/rewrites.h"
#include "ops/volume.h"
#include "problem/resample.h"

namespace tilewright::detail {
namespace {

/// An axis of a convolution has one mode of padding, and zero is its only constant.
bool absorb(node::Convolve& conv, const Padding& padding, int axes) {
  if (padding.mode == PadMode::constant && padding.value != 0) return false;
  const Padding3 more{per_axis("", padding.before, axes, 0), per_axis("", padding.after, axes, 0)};
  node::Convolve wider = conv;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (more.before[axis] == 0 && more.after[axis] == 0) continue;
    const bool is_free = conv.padding.before[axis] == 0 && conv.padding.after[axis] == 0;
    const bool adds_up =
        conv.modes[axis] == padding.mode && (padding.mode == PadMode::constant || padding.mode == PadMode::replicate);
    if (std::min(more.before[axis], more.after[axis]) < 0 || !(is_free || adds_up)) return false;
    wider.modes[axis] = padding.mode;
    wider.padding.before[axis] += more.before[axis];
    wider.padding.after[axis] += more.after[axis];
  }
  conv = wider;
  conv.absorbed_padding = true;
  return true;
}

/// Whether each input is repeated equally often. Rounding in float32 can shift the end of a repeat.
bool only_repeats(ResizeMode mode, Index input, Index output) {
  if (mode == ResizeMode::linear || output % input != 0) return false;
  if (mode == ResizeMode::nearest_exact || output >= 1 << 24) return true;
  const ResampleAxis rule{ResampleAxis::Rule::nearest};
  for (Index position = 0; position < output; ++position) {
    if (rule.taps({input, output}, position).first != position / (output / input)) return false;
  }
  return true;
}

bool absorb(node::Convolve& conv, const Resizing& resizing, const Dims& input, const Dims& output) {
  Size3 repeats;
  for (int axis = 2; axis < 5; ++axis) {
    if (!only_repeats(resizing.mode, input[axis], output[axis])) return false;
    repeats[static_cast<std::size_t>(axis - 2)] = output[axis] / input[axis];
  }
  conv.upsample = repeats;
  return true;
}

}  // namespace

void absorb_views(Nodes& nodes) {
  for (Node& reader : nodes.all) {
    auto* conv = reader.as<node::Convolve>();
    if (conv == nullptr || conv->transposed) continue;
    // Padding comes after the repeats, so none that lies before them can be absorbed.
    for (bool goes_on = true; goes_on;) {
      const Node& view = nodes.all[reader.operands[0]];
      const auto* resample = view.as<node::Resample>();
      if (resample == nullptr) break;
      const auto* padding = std::get_if<Padding>(&resample->how);
      const auto* resizing = std::get_if<Resizing>(&resample->how);
      goes_on = padding != nullptr && absorb(*conv, *padding, view.value.rank() - 2);
      if (goes_on ||
          (resizing != nullptr &&
           absorb(*conv, *resizing, as_volume(nodes.all[view.operands[0]].value).shape, as_volume(view.value).shape))) {
        reader.operands = view.operands;
      }
    }
  }
}

}  // namespace tilewright::detail
