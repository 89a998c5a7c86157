#include "tilewright/network.h"

#include <thread>

#include "graph/nets.h"
#include "support/differential.h"
#include "support/problems/graph.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Activation::Kind;
using Texts = std::vector<std::string>;

/// Each step's operation, with what is fused into it.
Texts steps_of(const Graph& graph) {
  Texts texts;
  for (const NetworkStep& step : Network(graph).steps()) {
    texts.push_back(step.operation);
    for (const std::string& part : step.fused) texts.back() += ", " + part;
  }
  return texts;
}

TEST(Network, RandomGraphsGiveTheResultsOfTheirNodes) {
  check_problems(600, [](Random& random) { return graph_problem(random, draw_graph_spec(random)); });
}

TEST(Network, FusesNormsActivationsAndSums) {
  Net net;
  Graph& g = net.graph;
  const Value x = g.input({f32, {1, 8, 6, 6, 6}});
  const Value y = net.conv(g.activate(g.instance_norm(net.conv(x, 8)), leaky_relu), 8);
  const ConstTensor ones = net.weight({8}, 1, 1);
  g.output(g.activate(g.add(x, g.batch_norm(y, ones, ones)), relu));
  EXPECT_EQ(steps_of(g),
            (Texts{"conv, statistics", "conv, input norm, input activation, residual, activation, BatchNorm"}));
}

TEST(Network, ViewsCostNothingUnlessTheyJoinAxesThatLieApart) {
  Net net;
  Graph& g = net.graph;
  const Value clip = net.conv(g.input({f32, {1, 8, 3, 6, 6}}), 8);
  const Value frames = g.reshape(g.permute(g.slice(clip, 2, {1, 3}), {0, 2, 1, 3, 4}), {2, 8, 6, 6});
  const Value parts = g.reshape(net.conv(frames, 8), {2, 2, 2, 2, 6, 6});
  g.output(net.conv(g.reshape(g.permute(parts, {0, 1, 4, 2, 5, 3}), {2, 2, 12, 12}), 8));
  EXPECT_EQ(steps_of(g), (Texts{"conv", "conv", "copy", "conv"}));
}

TEST(Network, FindsTheOperationsThatModelsSpellOut) {
  Net net;
  Graph& g = net.graph;
  const Value moved = g.permute(net.conv(g.input({f32, {1, 8, 3, 6, 6}}), 8), {0, 2, 3, 4, 1});
  const Value scaled =
      g.add(g.multiply(g.normalize(moved, -1), g.constant(net.weight({8}))), g.constant(net.weight({1})));
  const Value back = g.permute(scaled, {0, 4, 1, 2, 3});
  const Value x = g.multiply(back, g.activate(back, sigmoid));
  const Value causal = g.concatenate({g.expand(g.slice(x, 2, {0, 1}), {1, 8, 2, 6, 6}), x}, 2);
  g.output(g.conv(causal, net.weight({8, 8, 3, 3, 3}), {.padding = {0, 1, 1}}));
  EXPECT_EQ(steps_of(g), (Texts{"conv", "rms_norm, activation", "conv, padding"}));
}

TEST(Network, DoesNotFuseAValueThatIsReadAgain) {
  Net net;
  const Value y = net.conv(net.graph.input({f32, {1, 8, 6, 6}}), 8);
  net.graph.output(net.graph.activate(y, relu));
  net.graph.output(y);
  EXPECT_EQ(steps_of(net.graph), (Texts{"conv", "activate"}));
}

TEST(Network, AbsorbsPaddingUpsamplingAndConcatenation) {
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    Net net;
    Graph& g = net.graph;
    const Value x = g.input({f32, {1, 8, 4, 6, 6}});
    const Value both = g.concatenate({net.conv(x, 8), g.pool(x, {.kernel = 3, .stride = 1, .padding = 1})});
    const Value padded = g.pad(g.resize(g.activate(both, silu), {.size = {4, 12, 18}}), {{2, 0, 0}, 0, mode});
    g.output(g.conv(padded, net.weight({4, 16, 3, 3, 3}), {.padding = {0, 1, 1}}));
    EXPECT_EQ(steps_of(g),
              (Texts{"conv, concatenation", "pool, concatenation", "conv, input activation, padding, upsampling"}));
  }
}

TEST(Network, LeavesOutWhatNoOutputNeeds) {
  Net net;
  const Value x = net.graph.input({f32, {1, 8, 6}});
  net.conv(x, 8);
  net.graph.output(x, {bf16, {1, 8, 6}});
  EXPECT_EQ(steps_of(net.graph), Texts{"copy"});
}

TEST(Network, TheArenaOfAUNetHoldsLittleButItsLargestLiveSet) {
  Net net;
  net.unet(128, {32, 64, 128, 256});
  const Network network(net.graph, {.weight_memory = 0, .borrows = true});
  // The last concatenation, and what is made from it.
  const std::size_t top = std::size_t{4} * (64 + 32) * 128 * 128 * 128;
  EXPECT_EQ(network.live_bytes(), top);
  EXPECT_LE(network.workspace(Threads(2)).most, top + top / 50);
}

TEST(Network, CopiesASkipConnectionThatWouldHoldItsConcatenationTooEarly) {
  Net net;
  Graph& g = net.graph;
  const Value x = net.conv(g.input({f32, {1, 1, 128, 128, 128}}), 32);
  const Value skip = g.add(net.block(x, 32, 1), x);
  const Value up = g.resize(net.conv(skip, 32, 2), {.size = 128});
  g.output(g.linear(net.conv(g.concatenate({up, skip}), 32), net.weight({3, 32})));
  const Network network(g, {.weight_memory = 0, .borrows = true});
  EXPECT_LE(network.workspace(Threads(2)).most, network.live_bytes() + network.live_bytes() / 8);
  EXPECT_EQ(std::ranges::count(steps_of(g), "copy"), 1);
}

TEST(Network, AChainOfSumsAndNormsWorksInPlace) {
  Graph g;
  const Value x = g.input({f32, {1, 16, 100, 100}});
  Value y = g.softmax(x);
  for (int count = 0; count < 50; ++count) y = g.multiply(g.layer_norm(g.add(g.instance_norm(y), x)), x);
  g.output(g.pool(y, {}));
  EXPECT_EQ(Network(g).live_bytes(), std::size_t{4} * 16 * 100 * 100);
}

TEST(Network, KeepsNoTensorOfTheGraphUnlessItBorrows) {
  for (const std::size_t memory : {std::size_t{0}, std::size_t{1} << 30}) {
    Net net;
    net.unet(8, {8, 16});
    const Network network(net.graph, {.weight_memory = memory});
    const Bits before = run(network);
    for (TestTensor& tensor : net.tensors) tensor.poison();
    EXPECT_EQ(run(network), before);
  }
}

TEST(Network, RunsOnManyThreadsAtOnceAndKeepsAnArenaForEach) {
  Net net;
  net.unet(16, {8, 16, 32});
  const Network network(net.graph);
  release_arenas();
  const Bits expected = run(network);
  EXPECT_EQ(arena_bytes(), network.workspace(Threads(1)).most);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int count = 0; count < 4; ++count) threads.emplace_back([&] { EXPECT_EQ(run(network), expected); });
  }
  EXPECT_LE(arena_bytes(), 4 * network.workspace(Threads(1)).most);
  release_arenas();
  EXPECT_EQ(arena_bytes(), 0);
}

TEST(Network, AnEmptyBatchGivesAnEmptyResult) {
  Net net;
  Graph& g = net.graph;
  const Value y = g.instance_norm(net.conv(g.input({f32, {0, 8, 6, 6}}), 8));
  g.output(g.softmax(g.pool(g.concatenate({y, g.rms_norm(y)}), {})));
  const Network network(g);
  EXPECT_EQ(network.outputs()[0].shape, (Dims{0, 16, 3, 3}));
  network.run({{nullptr, network.inputs()[0]}}, {{nullptr, network.outputs()[0]}});
}

TEST(Network, DescribesItsSteps) {
  Net net;
  net.graph.output(
      net.graph.activate(net.graph.name(net.conv(net.graph.input({f32, {1, 10, 50, 100}}), 30), "stem"), gelu));
  const Network network(net.graph);
  const TestTensor x(f32, Array({1, 10, 50, 100})), y(network.outputs()[0]);
  const std::vector<double> seconds = network.time_steps(std::array<ConstTensor, 1>{x.view()}, std::array{y.view()});
  ASSERT_EQ(seconds.size(), 1);
  EXPECT_GT(seconds[0], 0);
  EXPECT_EQ(network.steps()[0].bytes, 800000);
  const std::string text = network.describe(std::array{0.0125});
  for (const char* part : {"stem", "(1, 30, 50, 100)", "12.50", "0.80", "activation", "1 step in 12.50 ms"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " is not in\n" << text;
  }
}

/// `build` takes the net and a value of shape [1,8,6,6,6].
template <class Build>
testing::AssertionResult refuses_graph(const Build& build, std::initializer_list<std::string_view> words,
                                       Error::Kind kind = Error::Kind::value) {
  Net net;
  Graph& g = net.graph;
  const Value bad = build(net, g.input({f32, {1, 8, 6, 6, 6}}));
  g.output(g.activate(g.add(bad, bad), relu));
  return refuses([&] { const Network network(g); }, words, kind);
}

TEST(Network, RefusesABadGraphByItsFirstFaultyNode) {
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.slice(x, 2, {3, 7}); }, {"slice", "3 to 7"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.permute(x, {0, 1, 2, 2, 4}); }, {"order"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.reshape(x, {8, 6, 6}); }, {"reshaped"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.expand(x, {2, 16, 6, 6, 6}); }, {"expanded"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.concatenate({x, x}, 5); }, {"axis 5"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.name(n.graph.conv(x, n.weight({4, 7, 3, 3, 3})), "stem");
      },
      {"network: node 'stem': ", "7 channels"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.conv(x, n.weight({4, 8, 3, 3}));
      },
      {"'conv 1'", "as many axes"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.conv(x, {nullptr, {f32, {4, 8, 1, 1, 1}}});
      },
      {"'conv 1'", "null"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.conv(x, n.weight({4, 8, 1, 1, 1}), {.stride = {1, 2}});
      },
      {"1 or 3 values"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.conv(x, n.weight({4, 8, 1, 1, 1}), {.stride = 5, .algorithm = ConvAlgorithm::winograd});
      },
      {"'conv 1'", "a stride of at most 4"}));
  EXPECT_TRUE(
      refuses_graph([](Net& n, Value x) { return n.graph.group_norm(x, 3); }, {"'group_norm 1'", "divide the 8"}));
  EXPECT_TRUE(
      refuses_graph([](Net& n, Value x) { return n.graph.layer_norm(x, n.weight({7})); }, {"'layer_norm 1'", "gamma"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.softmax(x, 5); }, {"'softmax 1'", "axis 5"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.prelu(x, n.weight({3})); }, {"'prelu 1'", "slopes"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.pool(x, {.kernel = 7}); }, {"'pool 1'", "must fit"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.pad(x, {6, 0, PadMode::reflect});
      },
      {"'pad 1'", "from 0 to 5"}));
  EXPECT_TRUE(refuses_graph([](Net& n, Value x) { return n.graph.resize(x, {.size = 1 << 30}); }, {"'resize 1'"}));
  EXPECT_TRUE(
      refuses_graph([](Net& n, Value x) { return n.graph.add(x, n.graph.pool(x, {})); }, {"'add 2'", "broadcast"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.concatenate({x, n.graph.pool(x, {})});
      },
      {"'concatenate 2'", "channels"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value x) {
        return n.graph.add(x, Graph().input({f32, {1}}));
      },
      {"'add 1'", "not of this graph"}));
  EXPECT_TRUE(refuses_graph(
      [](Net& n, Value) {
        return n.graph.input({i8, {1}});
      },
      {"'input 1'", "int8"}, Error::Kind::type));
  EXPECT_TRUE(refuses([] { const Network network{Graph()}; }, {"no output"}));
}

TEST(Network, RefusesAnOutputOfAnotherShapeAndAWrongNumberOfTensors) {
  Graph g;
  const Value x = g.input({f32, {2, 3}});
  g.output(x);
  const Network network(g);
  EXPECT_TRUE(refuses([&] { network.run({}, {}); }, {"takes 1 inputs, got 0"}));
  g.output(g.softmax(x), {f32, {3, 2}});
  EXPECT_TRUE(refuses([&] { const Network other(g); }, {"'softmax 1'", "output 1 must have shape (2, 3)"}));
}

}  // namespace
}  // namespace tilewright::test
