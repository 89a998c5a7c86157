#include <algorithm>
#include <cmath>

#include "support/differential.h"
#include "support/problems/conv3d.h"
#include "support/refusal.h"
#include "support/winograd_tiles.h"

namespace tilewright::test {
namespace {

using std::int64_t;

/// Up to `most` ranges that cover 0 to `extent`. Some may be empty.
std::vector<Range> draw_ranges(Random& random, int64_t extent, int most) {
  Shape cuts{0, extent};
  for (int64_t more = random.integer(0, most - 1); more > 0; --more) cuts.push_back(random.integer(0, extent - 1));
  std::ranges::sort(cuts);
  std::vector<Range> ranges;
  for (std::size_t i = 1; i < cuts.size(); ++i) ranges.push_back({cuts[i - 1], cuts[i]});
  return ranges;
}

/// Tiles that cover the output, in random order.
std::vector<Conv3dTile> draw_tiles(Random& random, const Shape& shape, bool accumulate) {
  std::vector<Conv3dTile> tiles;
  for (int64_t batch = 0; batch < shape[0]; ++batch) {
    for (const Range channels : draw_ranges(random, shape[1], 3)) {
      for (const Range depth : draw_ranges(random, shape[2], 2)) {
        for (const Range plane : draw_ranges(random, shape[3] * shape[4], 3)) {
          tiles.insert(tiles.begin() + random.integer(0, std::ssize(tiles)),
                       {batch, channels, depth, plane, accumulate});
        }
      }
    }
  }
  return tiles;
}

std::string describe(const Conv3dTile& tile) {
  return "tile " + testing::PrintToString(Shape{tile.batch, tile.channels.begin, tile.channels.end, tile.depth.begin,
                                                tile.depth.end, tile.plane.begin, tile.plane.end});
}

/// The stored elements that a tile writes. The last channel brings its padding channels.
std::vector<int64_t> offsets_of(const Conv3dTile& tile, const Conv3dProblem& conv) {
  const Shape& shape = conv.output_shape;
  int64_t end = tile.channels.end;
  while (is_blocked(conv.output_storage.format) && tile.channels.end == shape[1] && end % conv.output_storage.c0 != 0) {
    ++end;
  }
  const Shape box{end - tile.channels.begin, tile.depth.size(), tile.plane.size()};
  std::vector<int64_t> offsets(reference::element_count(box));
  Shape at(3);
  for (int64_t& offset : offsets) {
    const int64_t place = tile.plane.begin + at[2];
    offset = reference::stored_offset(
        conv.output_storage, shape,
        {tile.batch, tile.channels.begin + at[0], tile.depth.begin + at[1], place / shape[4], place % shape[4]});
    reference::advance(at, box);
  }
  return offsets;
}

void run_tile(const Conv3d& plan, const Conv3dArgs& args, const Conv3dTile& tile, Random& random) {
  if (random.one_in(4)) return plan.run_tile(args, tile);
  const WorkspaceSize size = plan.workspace(Threads(1));
  const GuardedBuffer workspace = dirty_workspace(random.pick({size.least, (size.least + size.most) / 2, size.most}));
  plan.run_tile(args, tile, workspace.bytes());
}

void check_tiles_assemble(Random& random, const Conv3dSpec& spec) {
  Conv3dProblem conv = conv3d_problem(random, spec);
  const Trace trace(conv.problem.text());
  TestTensor& output = conv.problem.outputs()[0].tensor;
  const std::vector<Conv3dTile> tiles = draw_tiles(random, conv.output_shape, false);
  for_each_isa([&](Isa isa) {
    const Conv3d plan(with(conv.config, &Conv3dConfig::isa, isa));
    Call call = conv.problem.call();
    conv.problem.poison_outputs();
    plan.run(conv3d_args(call), Threads(1));
    const Bits whole = output.bits();
    if (random.one_in(2)) call.packed = plan.pack(call[1], Threads(1));
    conv.problem.poison_outputs();
    Bits so_far = output.bits();
    for (const Conv3dTile& tile : tiles) {
      const Trace tile_trace(describe(tile));
      run_tile(plan, conv3d_args(call), tile, random);
      for (const int64_t offset : offsets_of(tile, conv)) so_far[offset] = whole[offset];
      ASSERT_TRUE(output.bits() == so_far) << "the tile differs from run(), or wrote outside its block";
    }
    EXPECT_TRUE(conv.problem.outputs_are_right());
  });
}

TEST(Conv3dTile, SmallTilesAssembleIntoTheSameBits) {
  for_each_seed(150, [](Random& random) { check_tiles_assemble(random, draw_small_conv3d(random)); });
}

TEST(Conv3dTile, LargeTilesAssembleIntoTheSameBits) {
  for_each_seed(7, [](Random& random) { check_tiles_assemble(random, draw_large_conv3d(random)); });
}

TEST(Conv3dTile, BlocksThatCutEveryWinogradTileAssembleIntoTheSameBits) {
  for_each_seed(2, [](Random& random) {
    const auto draw = [](Random& draws) {
      const int64_t groups = draws.pick({1, 1, 2}), inputs = draws.extent(20);
      return draw_winograd_layer(draws, inputs, draws.extent(70 / groups), groups);
    };
    for_each_winograd_tile(random, draw, [&](const Conv3dSpec& spec) { check_tiles_assemble(random, spec); });
  });
}

Conv3dSpec draw_any_route(Random& random) {
  return random.pick({draw_small_conv3d, draw_winograd_conv3d, draw_depthwise_conv3d, draw_few_channel_conv3d,
                      draw_planar_conv3d})(random);
}

TEST(Conv3dTile, FusedTilesOfEveryRouteAssembleIntoTheSameBits) {
  for_each_seed(150, [](Random& random) {
    check_tiles_assemble(random, with(draw_fusions(random, draw_any_route(random)), &Conv3dSpec::statistics, false));
  });
}

void check_accumulation(Random& random, const Conv3dSpec& spec) {
  Conv3dProblem conv = conv3d_problem(random, spec);
  const Trace trace(conv.problem.text());
  TestTensor& output = conv.problem.outputs()[0].tensor;
  const Array start = reference::pack(conv.output_storage, random.reals(conv.output_shape, -4, 4), NAN);
  output.write(start);
  const Array held = output.read();
  Expected expected = conv.expected;
  for (int64_t i = 0; i < held.size(); ++i) {
    if (std::isnan(held[i])) continue;  // padding, which becomes zero
    expected.slack[i] += (std::abs(expected.values[i]) + std::abs(held[i])) * 0x2p-24;
    expected.values[i] += held[i];
  }
  const std::vector<Conv3dTile> tiles = draw_tiles(random, conv.output_shape, true);
  for_each_isa([&](Isa isa) {
    const Conv3d plan(with(conv.config, &Conv3dConfig::isa, isa));
    output.write(start);
    for (const Conv3dTile& tile : tiles) run_tile(plan, conv3d_args(conv.problem.call()), tile, random);
    EXPECT_TRUE(expected(output));
    EXPECT_TRUE(output.gaps_intact());
  });
}

TEST(Conv3dTile, SmallTilesAccumulateAndRoundOnce) {
  for_each_seed(150, [](Random& random) {
    Conv3dSpec spec = draw_any_route(random);
    if (random.one_in(4)) spec.input_norm = draw_norm_spec(random, spec.input[1]);
    check_accumulation(random, spec);
  });
}

TEST(Conv3dTile, LargeTilesAccumulateAndRoundOnce) {
  for_each_seed(4, [](Random& random) { check_accumulation(random, draw_large_conv3d(random)); });
}

TEST(Conv3dTile, RefusesABlockOutsideTheOutput) {
  Random random(0);
  const Conv3dProblem conv = conv3d_problem(random, {.input = {2, 3, 4, 4, 5}, .weight = {6, 3, 1, 1, 1}});
  const Conv3d plan(conv.config);
  const Conv3dTile whole{1, {0, 6}, {0, 4}, {0, 20}};
  for (const Conv3dTile& tile :
       {with(whole, &Conv3dTile::batch, 2), with(whole, &Conv3dTile::batch, -1),
        with(whole, &Conv3dTile::channels, {0, 7}), with(whole, &Conv3dTile::channels, {-1, 6}),
        with(whole, &Conv3dTile::depth, {0, 5}), with(whole, &Conv3dTile::depth, {3, 2}),
        with(whole, &Conv3dTile::plane, {0, 21}), with(whole, &Conv3dTile::plane, {INT64_MIN, INT64_MAX})}) {
    EXPECT_TRUE(refuses([&] { plan.run_tile(conv3d_args(conv.problem.call()), tile); }, {"conv3d: ", "tile"}))
        << describe(tile);
  }
  EXPECT_TRUE(conv.problem.outputs_untouched());
}

TEST(Conv3dTile, RefusesStatisticsAndToAccumulateAfterAFusedLayer) {
  const auto refused = [](const Conv3dSpec& spec, bool accumulate, std::string_view word) {
    Random random(0);
    const Conv3dProblem conv = conv3d_problem(random, spec);
    const Conv3dTile tile{0, {0, 6}, {0, 4}, {0, 20}, accumulate};
    EXPECT_TRUE(
        refuses([&] { Conv3d(conv.config).run_tile(conv3d_args(conv.problem.call()), tile); }, {"conv3d: ", word}));
    EXPECT_TRUE(conv.problem.outputs_untouched());
  };
  const Conv3dSpec plain{.input = {2, 3, 4, 4, 5}, .weight = {6, 3, 1, 1, 1}};
  refused(with(plain, &Conv3dSpec::statistics, true), false, "statistics");
  refused(with(plain, &Conv3dSpec::residual, Residual::separate), true, "residual");
  refused(with(plain, &Conv3dSpec::activation, Activation::Kind::relu), true, "activation");
}

}  // namespace
}  // namespace tilewright::test
