// A whole 3-D U-Net, with no PyTorch: built as its layers are written, planned once, run, and timed step by step.
#include <tilewright/tilewright.h>

#include <cmath>
#include <deque>
#include <iostream>
#include <random>

using namespace tilewright;

int main() {
  std::deque<std::vector<float>> storage;
  std::mt19937 engine;
  const auto random = [&](const Dims& shape) {  // stands in for reading a checkpoint
    const TensorDesc desc(DType::f32, shape);
    std::vector<float>& values = storage.emplace_back(desc.element_count());
    for (float& value : values) value = std::uniform_real_distribution(-0.1F, 0.1F)(engine);
    return Tensor(values.data(), desc);
  };

  Graph graph;
  const auto block = [&](Value x, std::int64_t channels, std::int64_t stride) {
    for (const std::int64_t step : {stride, std::int64_t{1}}) {
      const ConstTensor weight = random({channels, graph.desc(x).shape[1], 3, 3, 3});
      x = graph.conv(x, weight, {.bias = random({channels}), .stride = step, .padding = 1});
      x = graph.activate(graph.instance_norm(x, random({channels}), random({channels})), Activation::Kind::leaky_relu);
    }
    return x;
  };

  const Tensor scan = random({1, 1, 64, 64, 64}), probabilities = random({1, 3, 64, 64, 64});
  std::vector<Value> skips{block(graph.input(scan.desc()), 16, 1)};
  for (const std::int64_t channels : {32, 64, 128}) skips.push_back(block(skips.back(), channels, 2));
  Value x = skips.back();
  for (const std::int64_t channels : {64, 32, 16}) {
    skips.pop_back();
    const Value up = graph.conv_transpose(x, random({2 * channels, channels, 2, 2, 2}), {.stride = 2});
    x = block(graph.concatenate({up, skips.back()}), channels, 1);
  }
  graph.output(graph.softmax(graph.linear(x, random({3, 16}))), probabilities.desc());

  const Network network(graph);
  network.run({scan}, {probabilities});
  std::cout << network.describe(network.time_steps(std::array<ConstTensor, 1>{scan}, std::array{probabilities}))
            << "\n";

  const auto* first = static_cast<const float*>(probabilities.data());
  const std::int64_t plane = probabilities.desc().strides[1];
  return std::abs(first[0] + first[plane] + first[2 * plane] - 1) < 1e-5 ? 0 : 1;
}
