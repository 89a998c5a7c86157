#include "graph/nets.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

const Shape widths{16, 32, 64};

Net unet(std::int64_t side, std::uint64_t seed = 1) {
  Net net{Random(seed)};
  net.unet(side, widths);
  return net;
}

TEST(WeightStore, TheLimitHoldsForANetwork) {
  const Net net = unet(32);
  const std::size_t plain = net.plain_bytes();
  ASSERT_GT(Network(net.graph).packed_bytes(), 3 * plain);
  for (const std::size_t limit : {std::size_t{0}, plain / 2, plain + plain / 8, 2 * plain}) {
    const std::size_t held = Network(net.graph, {.weight_memory = limit}).packed_bytes();
    EXPECT_LE(held, limit);
    EXPECT_GE(held, limit / 2);
  }
}

TEST(WeightStore, ATightLimitGoesToTheLayersThatGainMostPerByte) {
  Net net;
  net.graph.output(net.conv(net.graph.input({DType::f32, {1, 32, 48, 48, 48}}), 32));
  net.graph.output(net.conv(net.graph.input({DType::f32, {1, 96, 4, 4, 4}}), 96));
  const std::vector<NetworkStep> roomy = Network(net.graph).steps();
  const std::size_t limit = roomy[0].packed_bytes + 4 * 96 * 96 * 27;
  const std::vector<NetworkStep> tight = Network(net.graph, {.weight_memory = limit}).steps();
  EXPECT_TRUE(roomy[0].algorithm.starts_with("winograd"));
  EXPECT_EQ(tight[0].algorithm, roomy[0].algorithm);
  EXPECT_EQ(tight[0].packed_bytes, roomy[0].packed_bytes);
  EXPECT_EQ(tight[1].packed_bytes, 4 * 96 * 96 * 27);
}

TEST(WeightStore, TheSameValuesAreNotPackedAgain) {
  const WeightStore store(unet(16).plain_bytes());
  const Bits first = run(Network(unet(16).graph, {.store = store}));
  const std::size_t packings = store.packings();
  EXPECT_EQ(run(Network(unet(16).graph, {.store = store})), first);
  EXPECT_EQ(store.packings(), packings);
  EXPECT_NE(run(Network(unet(16, 2).graph, {.store = store})), first);
  EXPECT_EQ(store.packings(), 2 * packings);
}

TEST(WeightStore, SizesShareFormsWithinTheLimitAndKeepTheirBits) {
  const std::size_t plain = unet(8).plain_bytes();
  const WeightStore store(plain, 4 * plain);
  for (const std::int64_t side : {8, 12, 16, 20, 24, 8, 16, 16, 12}) {
    const Net net = unet(side);
    EXPECT_EQ(run(Network(net.graph, {.store = store})), run(Network(net.graph, {.weight_memory = store.limit()})));
    EXPECT_LE(store.size_bytes(), store.limit());
  }
}

TEST(WeightStore, ASizeThatStaysTakesOverAndSizesThatAlternateDoNotThrash) {
  const Net first = unet(24), second = unet(24, 2);
  const std::size_t needed = Network(first.graph).packed_bytes();
  const WeightStore store(first.plain_bytes(), needed + needed / 10);
  const auto packed_for = [&](const Net& net) { return Network(net.graph, {.store = store}).packed_bytes(); };
  for (const Net* net : {&first, &second, &first, &second}) packed_for(*net);
  const std::size_t packings = store.packings();
  for (const Net* net : {&first, &second, &first, &second}) packed_for(*net);
  EXPECT_EQ(store.packings(), packings);
  EXPECT_EQ(packed_for(second), needed);
}

TEST(WeightStore, ReleaseKeepsWhatANetworkHolds) {
  const WeightStore store(0);
  const Network held(unet(8).graph, {.store = store});
  static_cast<void>(Network(unet(8, 2).graph, {.store = store}));
  store.release();
  EXPECT_EQ(store.size_bytes(), held.packed_bytes());
}

TEST(WeightStore, RefusesTwoLimits) {
  const Net net = unet(8);
  EXPECT_TRUE(refuses([&] { const Network network(net.graph, {1, WeightStore(0)}); }, {"either"}));
}

}  // namespace
}  // namespace tilewright::test
