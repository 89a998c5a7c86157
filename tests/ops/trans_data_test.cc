#include "support/problems/trans_data.h"

#include "cpu/trans_data.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/trans_data.h"

namespace tilewright::test {
namespace {

using enum DType;
using enum Format;
using Formats = std::vector<Format>;

Formats formats_of_rank(std::size_t rank) {
  if (rank == 4) return {FRACTAL_Z, ND, FRACTAL_NZ, NCHW, NHWC, NC1HWC0};
  if (rank == 5) return {FRACTAL_Z_3D, ND, FRACTAL_NZ, NCDHW, NDHWC, NDC1HWC0};
  return {ND, FRACTAL_NZ};
}

void check_pair(Random& random, const Shape& logical, Format from, Format to, std::int64_t groups = 1) {
  check_problem(trans_data_problem(random, draw_trans_data_spec(random, logical, from, to, groups)), random);
}

void check_every_pair(Random& random, const Shape& logical) {
  for (const Format from : formats_of_rank(logical.size())) {
    for (const Format to : formats_of_rank(logical.size())) check_pair(random, logical, from, to);
  }
}

TEST(TransData, EveryPairOfRank4) {
  for_each_seed(10, [](Random& random) {
    check_every_pair(random, {random.extent(18), random.extent(40), random.extent(3), random.extent(18)});
  });
}

TEST(TransData, EveryPairOfRank5) {
  for_each_seed(10, [](Random& random) {
    check_every_pair(random,
                     {random.extent(18), random.extent(34), random.extent(2), random.extent(3), random.extent(10)});
  });
}

TEST(TransData, VectorsMatricesAndBatches) {
  for_each_seed(20, [](Random& random) {
    check_every_pair(random, {random.extent(100)});
    check_every_pair(random, {random.extent(70), random.extent(100)});
    check_every_pair(random, {random.extent(4), random.extent(40), random.extent(70)});
    check_every_pair(random, {2, 1, random.extent(3), 2, random.extent(20), random.extent(20)});
  });
}

TEST(TransData, BlocksOfColumnsOfEveryLastWidthAndOverSeveralTasks) {
  for_each_seed(3, [](Random& random) {
    const auto both_ways = [&](const Shape& logical, Format plain, Format blocked) {
      check_pair(random, logical, plain, blocked);
      check_pair(random, logical, blocked, plain);
    };
    for (std::int64_t columns = 1; columns <= 33; ++columns) {
      both_ways({2, random.integer(8, 40), columns}, ND, FRACTAL_NZ);
      both_ways({2, columns, 2, 3, random.integer(3, 9)}, NDHWC, NDC1HWC0);
    }
    both_ways({random.integer(500, 600), random.pick({500, 512})}, ND, FRACTAL_NZ);
    both_ways({random.integer(200, 300), 17, 19}, ND, FRACTAL_NZ);
  });
}

TEST(TransData, DenseRowsAreSplitAndJoinedInOnePass) {
  const TensorDesc matrices(f16, {3, 20, 40}), fractals(f16, {3, 3, 2, 16, 16});
  const TensorDesc last(f32, {2, 5, 6, 7, 20}), blocked(f32, {2, 5, 2, 6, 7, 16});
  EXPECT_EQ(TransData({matrices, fractals, ND, FRACTAL_NZ}).algorithm(), "column blocks");
  EXPECT_EQ(TransData({fractals, matrices, FRACTAL_NZ, ND}).algorithm(), "column blocks");
  EXPECT_EQ(TransData({last, blocked, NDHWC, NDC1HWC0}).algorithm(), "column blocks");
  EXPECT_EQ(TransData({blocked, last, NDC1HWC0, NDHWC}).algorithm(), "column blocks");
  EXPECT_EQ(TransData({{f32, {1 << 20, 16}}, {f32, {1 << 20, 16}}}).algorithm(), "boxes");
}

TEST(TransData, TransposesWhoseLinesShareCacheSets) {
  for_each_seed(2, [](Random& random) {
    for (const std::int64_t channels : {70, 256, 512}) {
      for (const std::int64_t width : {301, 512}) {
        check_pair(random, {1, channels, 1, width}, NCHW, NHWC);
        check_pair(random, {1, channels, 1, width}, NHWC, NCHW);
      }
    }
  });
}

TEST(TransData, LargeOutputsBypassTheCaches) {
  detail::stream_small_outputs(true);
  for_each_seed(8, [](Random& random) {
    const Shape logical{random.integer(1, 2), random.pick({3, 16, 35, 70}), 2, random.integer(16, 21),
                        random.integer(16, 37)};
    for (const Format format : formats_of_rank(logical.size())) {
      check_pair(random, logical, NCDHW, format);
      check_pair(random, logical, format, NDHWC);
    }
    check_pair(random, {random.integer(1, 3), random.integer(1000, 9000)}, ND, ND);
  });
  detail::stream_small_outputs(false);
}

TEST(TransData, Scalar) {
  for_each_seed(4, [](Random& random) { check_pair(random, {}, ND, ND); });
}

TEST(TransData, GroupedWeights) {
  for_each_seed(150, [](Random& random) {
    const std::int64_t groups = random.pick({2, 3, 4, 5, 8, 17, 33});
    const std::int64_t most = groups > 5 ? 4 : 20;
    Shape logical{groups * random.extent(most), random.extent(most), random.extent(2), random.extent(3)};
    if (random.one_in(2)) logical.push_back(random.extent(2));
    const Formats formats = formats_of_rank(logical.size());
    const Format other = formats[random.integer(0, 5)];
    check_pair(random, logical, other, formats[0], groups);
    check_pair(random, logical, formats[0], other, groups);
  });
}

TEST(TransData, LargeShapes) {
  for_each_seed(5, [](Random& random) {
    const auto draw = [&] { return random.pick({NCDHW, NDHWC, NDC1HWC0}); };
    const Shape volume{2, random.pick({3, 32, 70}), 3, 20, random.integer(32, 50)};
    const Format from = draw();
    check_pair(random, volume, from, draw());
    const Shape weight{random.integer(64, 100), random.integer(64, 100), 3, 3, 3};
    check_pair(random, weight, NCDHW, FRACTAL_Z_3D);
    check_pair(random, weight, FRACTAL_Z_3D, NCDHW);
    check_every_pair(random, {random.integer(200, 300), random.integer(500, 600)});
  });
}

TEST(TransData, EmptyTensors) {
  for_each_seed(1, [](Random& random) {
    for (const Shape& logical : {Shape{0, 3, 2, 2}, Shape{2, 0, 2, 2}, Shape{2, 3, 2, 2, 0}, Shape{0}}) {
      check_every_pair(random, logical);
    }
  });
}

TEST(TransData, RefusesBadInput) {
  using Config = TransDataConfig;
  const Config valid{.input = {f16, {6, 20, 3, 3}},
                     .output = {f16, {18, 1, 16, 16}},
                     .input_format = NCHW,
                     .output_format = FRACTAL_Z};
  EXPECT_EQ(TransData(valid).workspace().most, 0U);
  const auto refused = [](const Config& config, std::string_view word, Error::Kind kind = Error::Kind::value) {
    return refuses_plan<TransData>(config, {"trans_data: ", word}, kind);
  };
  EXPECT_TRUE(refused(with(valid, &Config::output, {f16, {9, 1, 16, 16}}), "(18, 1, 16, 16)"));
  EXPECT_TRUE(refused(with(valid, &Config::output, {f16, {18, 1, 16, 0}}), "C0"));
  EXPECT_TRUE(refused(with(valid, &Config::output, {f16, {18, 1, 16, 16}, {0, 0, 16, 1}}), "overlap"));
  EXPECT_TRUE(refused(with(valid, &Config::output_format, FRACTAL_Z_3D), "rank"));
  EXPECT_TRUE(refused(with(valid, &Config::input_format, NCDHW), "rank"));
  EXPECT_TRUE(refused(with(valid, &Config::input_format, NC1HWC0), "shape"));
  EXPECT_TRUE(refused(with(valid, &Config::shape, Dims{6, 21, 3, 3}), "21"));
  EXPECT_TRUE(refused(with(valid, &Config::groups, 4), "groups"));
  EXPECT_TRUE(refused(with(valid, &Config::groups, 0), "groups"));
  EXPECT_TRUE(refused(with(valid, &Config::input, {bf16, {6, 20, 3, 3}}), "bfloat16", Error::Kind::type));
  EXPECT_TRUE(refused({.input = {i64, {4}}, .output = {i64, {4}}}, "int64", Error::Kind::type));
}

}  // namespace
}  // namespace tilewright::test
