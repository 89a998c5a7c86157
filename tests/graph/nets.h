#pragma once

#include <deque>

#include "support/random.h"
#include "tilewright/network.h"

namespace tilewright::test {

/// A graph and its weights. Those of one seed have the same values.
struct Net {
  ConstTensor weight(const Shape& shape, double lowest = -0.1, double highest = 0.1) {
    return tensors.emplace_back(DType::f32, random.reals(shape, lowest, highest)).view();
  }

  Value conv(Value x, std::int64_t channels, std::int64_t stride = 1) {
    const Dims shape = graph.desc(x).shape;
    Shape kernel{channels, shape[1]};
    kernel.resize(static_cast<std::size_t>(shape.size()), 3);
    return graph.conv(x, weight(kernel), {.bias = weight({channels}), .stride = stride, .padding = 1});
  }

  Value block(Value x, std::int64_t channels, std::int64_t stride) {
    for (const std::int64_t step : {stride, std::int64_t{1}}) {
      x = graph.activate(graph.instance_norm(conv(x, channels, step), weight({channels}, 0.5, 1)),
                         Activation::Kind::leaky_relu);
    }
    return x;
  }

  void unet(std::int64_t side, const Shape& widths) {
    std::vector<Value> skips{graph.input({DType::f32, {1, 1, side, side, side}})};
    for (const std::int64_t width : widths) skips.push_back(block(skips.back(), width, skips.size() == 1 ? 1 : 2));
    Value x = skips.back();
    for (std::size_t level = widths.size() - 1; level-- > 0;) {
      const Value up = graph.conv_transpose(x, weight({widths[level + 1], widths[level], 2, 2, 2}), {.stride = 2});
      x = block(graph.concatenate({up, skips[level + 1]}), widths[level], 1);
    }
    graph.output(graph.linear(x, weight({3, widths[0]})));
  }

  [[nodiscard]] std::size_t plain_bytes() const {
    std::size_t bytes = 0;
    for (const TestTensor& tensor : tensors)
      bytes += tensor.desc().rank() > 1 ? 4 * static_cast<std::size_t>(tensor.desc().element_count()) : 0;
    return bytes;
  }

  Random random{1};
  Graph graph{};
  std::deque<TestTensor> tensors{};
};

/// For a network of one input, on one thread.
inline Bits run(const Network& network) {
  const TestTensor x(DType::f32, Random(7).reals(to_shape(network.inputs()[0].shape))), y(network.outputs()[0]);
  network.run({x.view()}, {y.view()}, Threads(1));
  return y.bits();
}

}  // namespace tilewright::test
