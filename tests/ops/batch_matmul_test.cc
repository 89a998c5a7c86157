#include "tilewright/batch_matmul.h"

#include "support/differential.h"
#include "support/problems/matmul.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

using enum DType;

void check_each_adjoint(Random& random, const ProductSize& size, int batch_rank) {
  MatmulSpec spec = draw_matmul_spec(random, size, batch_rank);
  spec.types.bias = spec.types.scale = std::nullopt;
  for (int flags = 0; flags < 4; ++flags) {
    check_problem(batch_matmul_problem(random, spec, flags / 2 == 1, flags % 2 == 1), random);
  }
}

TEST(BatchMatmul, SmallShapesOfMixedRanks) {
  for_each_seed(50, [](Random& random) { check_each_adjoint(random, draw_small_product(random), 3); });
}

TEST(BatchMatmul, LargeShapes) {
  for_each_seed(3, [](Random& random) { check_each_adjoint(random, draw_large_product(random), 0); });
}

TEST(BatchMatmul, InfersTheOutputShape) {
  EXPECT_EQ(BatchMatmul::output_shape({.lhs = {f32, {6, 1, 4, 3}}, .rhs = {f32, {2, 4, 5}}, .adj_x = true}),
            Dims({6, 2, 3, 5}));
  EXPECT_EQ(BatchMatmul::output_shape({.lhs = {f32, {3, 4}}, .rhs = {f32, {2, 5, 4}}, .adj_y = true}), Dims({2, 3, 5}));
}

TEST(BatchMatmul, RefusesBadShapes) {
  using Config = BatchMatmulConfig;
  const Config valid{.lhs = {f32, {2, 3, 4}}, .rhs = {f32, {4, 5}}, .output = {f32, {2, 3, 5}}};
  const auto refused = [](const Config& config, std::string_view word) {
    return refuses_plan<BatchMatmul>(config, {"batch_matmul: ", word});
  };
  EXPECT_TRUE(refused(with(valid, &Config::adj_x, true), "3"));
  EXPECT_TRUE(refused(with(valid, &Config::adj_y, true), "5"));
  EXPECT_TRUE(refused(with(valid, &Config::rhs, {f32, {4}}), "rank"));
  EXPECT_TRUE(refused(with(valid, &Config::rhs, {f32, {7, 4, 5}}), "7"));
  EXPECT_TRUE(refused(with(valid, &Config::output, {f32, {3, 5}}), "(2, 3, 5)"));
}

}  // namespace
}  // namespace tilewright::test
