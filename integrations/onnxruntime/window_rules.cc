// Convolutions and pools.
#include <algorithm>
#include <limits>
#include <utility>

#include "translation.h"

namespace tilewright::onnx {
namespace {

/// The attributes that all of them have, with one value for each spatial axis.
struct Window {
  Window(const Model& model, const Node& node) : auto_pad(node.text("auto_pad", "NOTSET")) {
    kernel = node.attribute("kernel_shape", Integers());
    if (node.has(1)) {
      const Integers& weight = *model.input(node, 1).shape;
      require(weight.size() > 2 && model.input(node, 1).count() > 0, "its weight is empty");
      const Integers own(weight.begin() + 2, weight.end());
      require(kernel.empty() || kernel == own, "its kernel_shape is not its weight's");
      kernel = own;
    }
    const std::size_t axes = kernel.size();
    require(axes >= 1 && axes <= 3, "it has more than three spatial axes");
    const auto read = [&](const char* name, std::size_t count, std::int64_t least) {
      Integers values = node.attribute(name, Integers(count, least));
      const auto fits = [&](std::int64_t each) { return each >= least && each < 1 << 20; };
      require(values.size() == count && std::ranges::all_of(values, fits), "a stride, a dilation or a pad is unusual");
      return values;
    };
    strides = read("strides", axes, 1);
    dilations = read("dilations", axes, 1);
    output_padding = read("output_padding", axes, 0);
    const Integers pads = read("pads", 2 * axes, 0);
    before.assign(pads.begin(), pads.begin() + std::ssize(kernel));
    after.assign(pads.begin() + std::ssize(kernel), pads.end());
    require(is_same() || auto_pad == "NOTSET" || auto_pad == "VALID", "its auto_pad is unknown");
    require(auto_pad == "NOTSET" || pads == Integers(2 * axes, 0), "it has both pads and an auto_pad");
  }

  [[nodiscard]] bool is_same() const { return auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER"; }
  [[nodiscard]] std::int64_t reach(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  void split(std::size_t axis, std::int64_t total) {
    before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  /// Turns an auto_pad into pads, for a convolution or a pool of that input.
  void pad_for(const Integers& shape) {
    require(shape.size() == kernel.size() + 2, "its input's rank is not its kernel's");
    for (std::size_t axis = 0; is_same() && axis < kernel.size(); ++axis) {
      const std::int64_t outputs = (shape[axis + 2] + strides[axis] - 1) / strides[axis];
      split(axis, std::max<std::int64_t>(0, (outputs - 1) * strides[axis] + reach(axis) - shape[axis + 2]));
    }
  }

  std::string auto_pad;
  Integers kernel, strides, dilations, output_padding, before, after;
};

/// With SAME and a stride well past the kernel, ONNX Runtime crops the input where the standard does not.
void check_same(const Window& window) {
  for (std::size_t axis = 0; window.is_same() && axis < window.kernel.size(); ++axis)
    require(window.strides[axis] <= window.reach(axis) + 1, "its auto_pad would be negative");
}

void check_conv(const Model& model, const Node& node) { check_same(Window(model, node)); }

ConvOptions options_of(const Translation& t, const Node& node, const Window& window) {
  return {.bias = t.constant(node, 2),
          .stride = Dims(window.strides),
          .padding = Dims(window.before),
          .dilation = Dims(window.dilations),
          .groups = node.integer("group", 1),
          .algorithm = t.algorithm};
}

void conv(Translation& t, const Node& node) {
  Window window(t.model, node);
  window.pad_for(t.shape_of(t.value(node, 0)));
  ConvOptions options = options_of(t, node, window);
  options.padding_after = Dims(window.after);
  t.give(node, t.graph.name(t.graph.conv(t.value(node, 0), t.constant(node, 1), options), node.name));
}

/// Turns an auto_pad or an output_shape into pads.
void crop_for(Window& window, const Node& node, const Integers& shape) {
  const Integers wanted = node.attribute("output_shape", Integers());
  const std::size_t axes = window.kernel.size();
  require(shape.size() == axes + 2, "its input's rank is not its kernel's");
  require(wanted.empty() || wanted.size() == axes, "its output_shape has other axes than the spatial ones");
  for (std::size_t axis = 0; (window.is_same() || !wanted.empty()) && axis < axes; ++axis) {
    const std::int64_t full =
        (shape[axis + 2] - 1) * window.strides[axis] + window.reach(axis) + window.output_padding[axis];
    const std::int64_t total = full - (wanted.empty() ? shape[axis + 2] * window.strides[axis] : wanted[axis]);
    require(total >= 0, "its output is larger than its kernel reaches");
    window.split(axis, total);
  }
}

void check_conv_transpose(const Model& model, const Node& node) {
  Window window(model, node);
  const ValueInfo& x = model.input(node, 0);
  require(!node.attributes.contains("output_shape") || x.is_fixed(), "it has an output_shape, and free axes");
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    require(window.output_padding[axis] < std::max(window.strides[axis], window.dilations[axis]),
            "its output_padding is not less than its stride");
    // Releases of ONNX Runtime disagree on the size of that output.
    require(window.output_padding[axis] == 0 || !window.is_same(), "it has both an output_padding and an auto_pad");
  }
  // What SAME crops does not depend on the extents.
  crop_for(window, node, x.is_fixed() ? *x.shape : Integers(window.kernel.size() + 2, 1));
}

void conv_transpose(Translation& t, const Node& node) {
  Window window(t.model, node);
  crop_for(window, node, t.shape_of(t.value(node, 0)));
  ConvOptions options = options_of(t, node, window);
  options.output_padding = Dims(window.output_padding);
  for (int axis = 0; axis < options.padding.size(); ++axis)
    options.padding[axis] = std::min(options.padding[axis], window.after[static_cast<std::size_t>(axis)]);
  Value y = t.graph.name(t.graph.conv_transpose(t.value(node, 0), t.constant(node, 1), options), node.name);
  for (int axis = 0; axis < options.padding.size(); ++axis) {
    const auto at = static_cast<std::size_t>(axis);
    const std::int64_t both = options.padding[axis];
    if (window.before[at] != window.after[at])
      y = t.graph.slice(y, axis + 2, {window.before[at] - both, t.shape_of(y)[at + 2] - (window.after[at] - both)});
  }
  t.give(node, y);
}

/// Whether the operator's own padding serves.
bool is_even(const Window& window) {
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.before[axis] != window.after[axis] || 2 * window.before[axis] > window.kernel[axis]) return false;
  }
  return true;
}

void check_pool(const Model& model, const Node& node) {
  const Window window(model, node);
  check_same(window);
  const bool is_average = node.operation == "AveragePool";
  const bool is_dilated = window.dilations != Integers(window.kernel.size(), 1);
  const bool is_plain = window.auto_pad == "NOTSET" && is_even(window);
  require(!is_dilated || (!is_average && is_plain && window.before == Integers(window.kernel.size(), 0)),
          "it is dilated, and pads or averages");
  // Releases of ONNX Runtime disagree on what the last window's divisor counts.
  require(node.integer("ceil_mode", 0) == 0 || (is_plain && node.integer("count_include_pad", 0) == 0),
          "it has ceil_mode, and uneven or counted padding");
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    require(window.kernel[axis] > std::max(window.before[axis], window.after[axis]),
            "a window could hold only padding");
    // With a stride past the kernel, a last window could start beyond the input, on which releases disagree too.
    require(node.integer("ceil_mode", 0) == 0 || window.strides[axis] + window.after[axis] <= window.reach(axis),
            "it has ceil_mode, and a last window could hold only padding");
  }
}

/// For each output of an average over zero padding, what turns it into that of what it should count.
ConstTensor corrections(Translation& t, const Window& window, const std::vector<Range>& counted,
                        const Integers& output) {
  std::vector<float> factors{1};
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    for (const float outer : std::exchange(factors, {})) {
      for (std::int64_t at = 0; at < output[axis + 2]; ++at) {
        const std::int64_t first = at * window.strides[axis] - window.before[axis];
        const std::int64_t inside =
            std::min(first + window.kernel[axis], counted[axis].end) - std::max(first, counted[axis].begin);
        factors.push_back(outer * static_cast<float>(window.kernel[axis]) / static_cast<float>(inside));
      }
    }
  }
  return t.hold(std::move(factors), {output.begin() + 2, output.end()});
}

template <PoolKind kind>
void pool(Translation& t, const Node& node) {
  const Value x = t.value(node, 0);
  const Integers shape = t.shape_of(x);
  Window window(t.model, node);
  window.pad_for(shape);
  Pooling pooling{.kind = kind,
                  .kernel = Dims(window.kernel),
                  .stride = Dims(window.strides),
                  .dilation = Dims(window.dilations),
                  .ceil_mode = node.integer("ceil_mode", 0) != 0,
                  .counts_padding = node.integer("count_include_pad", 0) != 0};
  // What a last window hangs over. ONNX Runtime gives an axis that is a little shorter than the kernel one such window,
  // and a shorter one none.
  Integers output = shape;
  Integers after = window.after;
  std::vector<Range> counted;
  bool is_short = false;
  for (std::size_t axis = 0; axis < after.size(); ++axis) {
    const std::int64_t room = window.before[axis] + shape[axis + 2] + after[axis] - window.reach(axis);
    const std::int64_t stride = window.strides[axis];
    counted.push_back(pooling.counts_padding ? Range{-window.before[axis], shape[axis + 2] + after[axis]}
                                             : Range{0, shape[axis + 2]});
    is_short |= room < 0;
    if (room < 0 ? room > -stride : pooling.ceil_mode) after[axis] += (stride - room % stride) % stride;
    output[axis + 2] = (room + after[axis] - window.after[axis]) / stride + 1;
  }
  if (std::ranges::min(output) == 0) return t.give(node, t.filled(output, 0));
  if (is_even(window) && !is_short) {
    pooling.padding = Dims(window.before);
    return t.give(node, t.graph.name(t.graph.pool(x, pooling), node.name));
  }
  const float neutral = kind == PoolKind::max ? -std::numeric_limits<float>::infinity() : 0;
  const Value y = t.graph.pool(t.graph.pad(x, {Dims(window.before), Dims(after), PadMode::constant, neutral}), pooling);
  if (kind == PoolKind::max || (pooling.counts_padding && !is_short)) return t.give(node, y);
  t.give(node, t.graph.multiply(y, t.graph.constant(corrections(t, window, counted, t.shape_of(y)))));
}

constexpr Rule rules[] = {
    {"Conv", 1, "fF", conv, check_conv},
    {"ConvTranspose", 1, "fF", conv_transpose, check_conv_transpose},
    {"MaxPool", 1, "f", pool<PoolKind::max>, check_pool},
    {"AveragePool", 7, "f", pool<PoolKind::average>, check_pool},
};

}  // namespace

std::span<const Rule> window_rules() { return rules; }

}  // namespace tilewright::onnx
