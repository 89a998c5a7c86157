// Sums of several laps keep every promise: the values, the same bits for any threads, workspace and packing, and no
// byte outside the workspace. tests/python/test_long_sums.py has the data on which long sums drift.
#include "support/differential.h"
#include "support/problems/attention.h"
#include "support/problems/conv3d.h"
#include "support/problems/layer.h"
#include "support/problems/matmul.h"

namespace tilewright::test {
namespace {

using enum DType;
using std::int64_t;

/// Two laps of the engine's blocks and a part of a third.
constexpr int64_t depth = 66001;

TEST(LongSums, Products) {
  for_each_seed(1, [](Random& random) {
    // Sums of small integers are exact, so a lap that is lost or counted twice shows.
    for (const ProductTypes& types :
         {ProductTypes{.data = Data::small_integers}, ProductTypes{.bias = f32},
          ProductTypes{.output = f16, .data = Data::small_integers}, ProductTypes{.data = Data::non_finite},
          ProductTypes{.a = i8, .b = i8, .output = i32}}) {
      check_problem(matmul_problem(random, {{9, depth}, {depth, 9}, types}), random);
      check_problem(matmul_problem(random, {{2, depth}, {depth, 5}, types}), random);
    }
    check_problem(matmul_problem(random, {{61, 33000}, {33000, 18}, {.data = Data::small_integers}}), random);
  });
}

TEST(LongSums, Convolutions) {
  for_each_seed(1, [](Random& random) {
    const auto check = [&](const Shape& input, const Shape& weight, ConvAlgorithm algorithm, int64_t groups = 1) {
      const Conv3dSpec spec{.input = input,
                            .weight = weight,
                            .params = {.groups = groups},
                            .data = Data::small_integers,
                            .algorithm = algorithm,
                            .dtype = f32};
      check_problem(conv3d_problem(random, spec).problem, random);
    };
    check({1, depth, 1, 1, 3}, {3, depth, 1, 1, 1}, ConvAlgorithm::direct);
    check({1, 2, 130, 17, 18}, {2, 1, 129, 16, 17}, ConvAlgorithm::direct, 2);
    check({1, 2100, 1, 5, 6}, {18, 2100, 1, 3, 3}, ConvAlgorithm::winograd);
    check({1, 1100, 1, 5, 8}, {18, 1100, 1, 3, 5}, ConvAlgorithm::winograd);
  });
}

TEST(LongSums, Layers) {
  for_each_seed(2, [](Random& random) {
    check_problem(linear_problem(random, {.rows = {3}, .inputs = depth, .outputs = 5}), random);
    check_problem(linear_problem(random, {.rows = {3}, .inputs = 2, .hidden = depth, .outputs = 3}), random);
  });
}

TEST(LongSums, Attention) {
  for_each_seed(1, [](Random& random) {
    check_problem(window_attention_problem(random, {1, 1, 3, {{33, 33}, {33, 33}}}), random);
    check_problem(window_attention_problem(random, {1, 1, depth, {{1, 3}, {1, 3}}}), random);
  });
}

}  // namespace
}  // namespace tilewright::test
