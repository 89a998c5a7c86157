#include "tilewright/transpose_batch_matmul.h"

#include "support/differential.h"
#include "support/problems/matmul.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = TransposeBatchMatmulConfig;
using Spec = TransposeBatchMatmulSpec;

Spec draw_small(Random& random) {
  const std::int64_t batch = random.integer(1, 6);
  return draw_transpose_batch_matmul_spec(random, batch, draw_small_product(random));
}

Problem split_problem(Random& random, Spec spec, std::int64_t factor) {
  spec.types.scale.reset();
  spec.batch_split_factor = factor;
  return transpose_batch_matmul_problem(random, spec);
}

TEST(TransposeBatchMatmul, EveryCombinationOfPermutations) {
  const std::vector<Shape> orders{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
  for_each_seed(1, [&](Random& random) {
    for (int combination = 0; combination < 6 * 6 * 6; ++combination) {
      Spec spec = draw_small(random);
      spec.batch = random.integer(2, 4);
      spec.types.scale.reset();
      spec.perm_x1 = orders[combination / 36];
      spec.perm_x2 = orders[combination / 6 % 6];
      spec.perm_y = orders[combination % 6];
      check_problem(transpose_batch_matmul_problem(random, spec), random);
    }
  });
}

// The sizes are too large for the output, x1 and x2 in turn to be transposed whole.
TEST(TransposeBatchMatmul, BatchLastIsCutIntoTiles) {
  check_problems(24, [](Random& random) {
    const auto size = random.pick<ProductSize>({{130, 3, 110}, {53, 290, 9}, {9, 290, 70}, {9, 900, 17}});
    Spec spec{random.pick({16, 19}), size, draw_product_types(random), {2, 0, 1}, {2, 1, 0}, {1, 2, 0}};
    spec.types.scale.reset();
    return transpose_batch_matmul_problem(random, spec);
  });
  const TensorDesc x(f32, {64, 64, 16});
  EXPECT_EQ(TransposeBatchMatmul(
                {.x1 = x, .x2 = x, .output = x, .perm_x1 = {2, 0, 1}, .perm_x2 = {2, 0, 1}, .perm_y = {1, 2, 0}})
                .algorithm(),
            "interleaved");
}

TEST(TransposeBatchMatmul, AColumnMajorOutputIsTheTransposedProduct) {
  check_problems(40, [](Random& random) {
    const ProductSize size{random.integer(16, 200), random.pick({1, 20, 64, 512, 513}), random.integer(9, 200)};
    const DType type = random.pick({f32, f16, bf16});
    return transpose_batch_matmul_problem(random, {.batch = random.integer(1, 3),
                                                   .size = size,
                                                   .types = {.a = type, .b = type, .output = type},
                                                   .perm_x1 = random.pick<Shape>({{0, 1, 2}, {0, 2, 1}}),
                                                   .perm_x2 = random.pick<Shape>({{0, 1, 2}, {0, 2, 1}}),
                                                   .perm_y = {0, 2, 1}});
  });
  const TensorDesc x(f32, {2, 96, 96});
  const TransposeBatchMatmul plan({.x1 = x, .x2 = x, .output = x, .perm_x2 = {0, 2, 1}, .perm_y = {0, 2, 1}});
  EXPECT_TRUE(plan.tiles().ends_with("transposed product")) << plan.tiles();
}

TEST(TransposeBatchMatmul, ScaleJoinsBatchAndColumns) {
  check_problems(100, [](Random& random) {
    Spec spec = draw_small(random);
    spec.types.scale = random.pick({f32, f16, i64, u64});
    if (spec.types.output == i32 || random.one_in(2)) spec.types.output = i8;
    return transpose_batch_matmul_problem(random, spec);
  });
}

// Among them are factors that divide neither B nor N, so that a slab starts in the middle of a batch item.
TEST(TransposeBatchMatmul, EverySplitFactor) {
  for_each_seed(25, [](Random& random) {
    const Spec spec = draw_small(random);
    for (std::int64_t factor = 1; factor <= spec.batch * spec.size.n; ++factor) {
      if (spec.batch * spec.size.n % factor == 0) check_problem(split_problem(random, spec, factor), random);
    }
  });
}

TEST(TransposeBatchMatmul, LargeSplitsInsideBatchItems) {
  check_problems(4, [](Random& random) {
    const Spec spec = draw_transpose_batch_matmul_spec(random, 4, {random.integer(30, 60), 300, 3 * 67});
    return split_problem(random, spec, random.pick({3, 6}));
  });
}

TEST(TransposeBatchMatmul, LargeShapes) {
  check_problems(6, [](Random& random) {
    Spec spec = draw_transpose_batch_matmul_spec(random, 2, draw_large_product(random));
    if (!spec.types.scale) spec.perm_y = random.permutation(3);
    return transpose_batch_matmul_problem(random, spec);
  });
}

TEST(TransposeBatchMatmul, EmptyAxes) {
  check_problems(40, [](Random& random) {
    Spec spec = draw_small(random);
    *random.pick({&spec.batch, &spec.size.m, &spec.size.k, &spec.size.n}) = 0;
    return transpose_batch_matmul_problem(random, spec);
  });
}

/// B = 2, M = 3, K = 4, N = 9.
Config valid() { return {.x1 = {f16, {2, 3, 4}}, .x2 = {f16, {2, 4, 9}}, .output = {f16, {3, 2, 9}}}; }

testing::AssertionResult refused(const Config& config, std::string_view word) {
  return refuses_plan<TransposeBatchMatmul>(config, {"transpose_batch_matmul: ", word});
}

TEST(TransposeBatchMatmul, InfersTheOutputShape) {
  EXPECT_EQ(TransposeBatchMatmul::output_shape(valid()), Dims({3, 2, 9}));
  EXPECT_EQ(TransposeBatchMatmul::output_shape(with(valid(), &Config::perm_y, {2, 0, 1})), Dims({9, 2, 3}));
  EXPECT_EQ(TransposeBatchMatmul::output_shape(with(valid(), &Config::scale, TensorDesc(u64, {18}))), Dims({3, 1, 18}));
  EXPECT_EQ(TransposeBatchMatmul::output_shape(with(valid(), &Config::batch_split_factor, 6)), Dims({6, 3, 3}));
}

TEST(TransposeBatchMatmul, RefusesBadPermutations) {
  for (const Dims& order : {Dims{0, 0, 1}, Dims{-1, 0, 1}, Dims{1, 2, 3}, Dims{0, 1}, Dims{0, 1, 2, 3}}) {
    EXPECT_TRUE(refused(with(valid(), &Config::perm_x1, order), "perm_x1 should be"));
    EXPECT_TRUE(refused(with(valid(), &Config::perm_x2, order), "perm_x2 should be"));
    EXPECT_TRUE(refused(with(valid(), &Config::perm_y, order), "perm_y should be"));
  }
}

TEST(TransposeBatchMatmul, RefusesBadShapesAndSplits) {
  EXPECT_TRUE(refused(with(valid(), &Config::x1, {f16, {3, 4}}), "(3, 4)"));
  EXPECT_TRUE(refused(with(valid(), &Config::x2, {f16, {7, 4, 9}}), "7"));
  EXPECT_TRUE(refused(with(valid(), &Config::x2, {f16, {2, 5, 9}}), "5"));
  EXPECT_TRUE(refused(with(valid(), &Config::bias, TensorDesc(f16, {10})), "bias"));
  EXPECT_TRUE(refused(with(valid(), &Config::output, {f16, {2, 3, 9}}), "(3, 2, 9)"));
  for (const std::int64_t factor : {0, -2, 4, 36}) {
    EXPECT_TRUE(refused(with(valid(), &Config::batch_split_factor, factor), "batch_split_factor"));
  }
  const Config split = with(valid(), &Config::batch_split_factor, 2);
  const Config scaled = with(valid(), &Config::scale, TensorDesc(u64, {18}));
  EXPECT_TRUE(refused(with(scaled, &Config::batch_split_factor, 2), "scale"));
  EXPECT_TRUE(refused(with(split, &Config::perm_y, {0, 1, 2}), "perm_y"));
  EXPECT_TRUE(refused(with(scaled, &Config::perm_y, {0, 1, 2}), "perm_y"));
}

}  // namespace
}  // namespace tilewright::test
