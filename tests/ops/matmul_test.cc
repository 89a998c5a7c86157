#include <cmath>

#include "support/problems/matmul.h"

#include "cpu/matmul/algorithms.h"
#include "reference/matmul.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/refusal.h"
#include "tilewright/matmul.h"

namespace tilewright::test {
namespace {

using enum DType;
using Config = MatmulConfig;
constexpr Error::Kind type_error = Error::Kind::type;

/// Checks the dense product (a @ b) * scale, on every instruction set.
void expect_product(const TestTensor& a, const TestTensor& b, DType output, const Array& expected,
                    const std::optional<TestTensor>& scale = {}) {
  for_each_isa([&](Isa isa) {
    const TestTensor y(TensorDesc(output, to_dims(expected.shape)));
    Config config{.a = a.desc(), .b = b.desc(), .output = y.desc(), .isa = isa};
    if (scale) config.scale = scale->desc();
    Matmul(config).run({.a = a.view(), .b = b.view(), .scale = scale ? scale->view() : Tensor(), .output = y.view()});
    EXPECT_TRUE(equal(y.read(), expected));
  });
}

TEST(Matmul, SmallShapes) {
  check_problems(600, [](Random& random) {
    return matmul_problem(random, draw_matmul_spec(random, draw_small_product(random), 3));
  });
}

TEST(Matmul, LargeShapes) {
  check_problems(30, [](Random& random) {
    return matmul_problem(random, draw_matmul_spec(random, draw_large_product(random), 0));
  });
}

// Threads share these by their rows, and a last tile has several vectors.
TEST(Matmul, FewRowsByANarrowMatrix) {
  check_problems(80, [](Random& random) {
    const ProductSize size{.m = random.integer(1, 17), .k = random.integer(130, 1100), .n = random.integer(17, 140)};
    return matmul_problem(random, draw_matmul_spec(random, size, 0));
  });
}

TEST(Matmul, Strassen) {
  detail::split_small_products(true);
  check_problems(200, [](Random& random) {
    const ProductSize size = random.one_in(25) ? draw_large_product(random) : draw_small_product(random);
    MatmulSpec spec = draw_matmul_spec(random, size, size.k > 100 ? 0 : 1);
    const std::optional<DType> vector = random.one_in(3) ? std::optional(f32) : std::nullopt;
    spec.types = {.bias = vector, .scale = vector, .data = Data::small_integers};
    spec.strassen = true;
    return matmul_problem(random, spec);
  });
  detail::split_small_products(false);
}

TEST(Matmul, ManySmallMatrices) {
  check_problems(40, [](Random& random) {
    MatmulSpec spec = draw_matmul_spec(random, {random.extent(9), random.extent(20), random.extent(20)}, 0);
    spec.a.insert(spec.a.begin(), {random.integer(20, 60), 3});
    spec.b.insert(spec.b.begin(), {random.pick<std::int64_t>({1, spec.a[0]}), random.pick({1, 3})});
    return matmul_problem(random, spec);
  });
}

TEST(Matmul, ManyRowsWithASmallRightSide) {
  check_problems(60, [](Random& random) {
    const std::int64_t depth = random.extent(random.pick({12, 130}));
    const ProductSize size{random.integer(65, 400), depth, random.extent(std::min<std::int64_t>(300, 4000 / depth))};
    return matmul_problem(random, draw_matmul_spec(random, size, 1));
  });
}

// The multiply kernel scales and stores these itself. The deepest are summed in two blocks.
TEST(Matmul, Int8ScaledToRowsOfWholeVectors) {
  check_problems(40, [](Random& random) {
    const std::int64_t depth = random.one_in(8) ? 2100 : random.extent(100), columns = 16 * random.integer(1, 9);
    const std::optional<DType> bias = random.one_in(2) ? std::optional(i32) : std::nullopt;
    return matmul_problem(random,
                          {{random.extent(70), depth}, {depth, columns}, {i8, i8, bias, f32, random.pick({f32, f16})}});
  });
}

// Columns 1024 apart fall in one cache set, and are copied for narrow tiles.
TEST(Matmul, TransposedLeftSide) {
  for_each_seed(40, [](Random& random) {
    const std::int64_t rows = random.extent(300), depth = random.extent(70), columns = random.extent(80);
    const std::int64_t pitch = random.pick({rows, rows + 3, std::int64_t{1024}});
    const Array left = random.integers({2, rows, depth}, -9, 9), right = random.integers({2, depth, columns}, -9, 9);
    TestTensor a(TensorDesc(f32, {2, rows, depth}, {depth * pitch, 1, pitch}));
    a.write(left);
    expect_product(a, TestTensor(f32, right), f32, reference::matmul(left, right));
  });
}

// Strides are drawn, so in about one of five the batch is an operand's innermost axis.
TEST(Matmul, LongBatch) {
  check_problems(150, [](Random& random) {
    const std::int64_t batch = random.pick({4, 7, 16, 19});
    const std::int64_t depth = random.extent(20);
    return matmul_problem(
        random, {{batch, random.extent(20), depth}, {batch, depth, random.extent(40)}, draw_product_types(random)});
  });
}

TEST(Matmul, HighestRank) {
  check_problems(20, [](Random& random) {
    MatmulSpec spec = draw_matmul_spec(random, {2, 3, 5}, 0);
    while (spec.a.size() < max_rank) {
      spec.a.insert(spec.a.begin(), random.pick({1, 1, 2}));
      spec.b.insert(spec.b.begin(), random.pick({1, 1, 2}));
    }
    return matmul_problem(random, spec);
  });
}

TEST(Matmul, VectorIsARowOrAColumn) {
  check_problems(120, [](Random& random) {
    MatmulSpec spec = draw_matmul_spec(random, draw_small_product(random), 2);
    const std::int64_t which = random.integer(0, 2);
    if (which != 0) spec.a = {spec.a.back()};
    if (which != 1) spec.b = {spec.a.back()};
    return matmul_problem(random, spec);
  });
}

TEST(Matmul, EmptyAxesActAsInNumpy) {
  check_problems(80, [](Random& random) {
    Shape bmkn{2, random.extent(9), random.extent(9), random.extent(20)};
    bmkn[random.integer(0, 3)] = 0;
    return matmul_problem(random, {{bmkn[0], bmkn[1], bmkn[2]}, {bmkn[2], bmkn[3]}, draw_product_types(random)});
  });
}

TEST(Matmul, PackingAnEmptyBatchReadsNothing) {
  for (const auto& [input, output] : {std::pair{f32, f32}, std::pair{i8, i32}}) {
    const TestTensor a(TensorDesc(input, {0, 3, 42})), y(TensorDesc(output, {0, 3, 65}));
    const TestTensor b(TensorDesc(input, {0, 42, 65}, {0, 65, 1}));
    for_each_isa([&](Isa isa) {
      const Matmul plan({.a = a.desc(), .b = b.desc(), .output = y.desc(), .isa = isa});
      plan.run({.a = a.view(), .b = plan.pack(b.view()), .output = y.view()});
      EXPECT_TRUE(y.untouched());
    });
  }
}

TEST(Matmul, Int8OutputRoundsToEvenAndSaturates) {
  const TestTensor b(f32, Array({1, 11}, {1, 3, 5, -1, -3, 255, -257, 1e10, -1e10, INFINITY, NAN}));
  expect_product(TestTensor(f32, Array({1, 1}, 1)), b, i8,
                 Array({1, 11}, {0, 2, 2, 0, -2, 127, -128, 127, -128, 127, 0}), TestTensor(f32, Array({1}, 0.5)));
}

TEST(Matmul, HalfTypesSumInFloat32AndRoundOnce) {
  // Near `big` the type's spacing is 2, so a sum kept in the type itself would never move.
  for (const auto& [dtype, big] : {std::pair{f16, 2048.0}, std::pair{bf16, 256.0}}) {
    const TestTensor b(dtype, Array({4, 3}, {big, big, big, 1, 1, 1, 0, 1, 1, 0, 0, 1}));
    expect_product(TestTensor(dtype, Array({1, 4}, 1)), b, dtype, Array({1, 3}, {big, big + 2, big + 4}));
  }
}

TEST(Matmul, Float16KeepsSubnormalsAndOverflowsToInfinity) {
  const TestTensor b(f16, Array({1, 4}, {0x1p-24, 0x3p-24, 40000, -40000}));
  expect_product(TestTensor(f16, Array({2, 1}, {0.5, 2})), b, f16,
                 Array({2, 4}, {0, 0x2p-24, 20000, -20000, 0x2p-24, 0x6p-24, HUGE_VAL, -HUGE_VAL}));
}

TEST(Matmul, ZeroTimesInfinityIsNan) {
  expect_product(TestTensor(f32, Array({2, 1}, {0, 1})), TestTensor(f32, Array({1, 2}, {INFINITY, 1})), f32,
                 Array({2, 2}, {NAN, 0, INFINITY, 1}));
}

TEST(Matmul, Int8ExtremesDoNotSaturateAt16Bits) {
  for (const std::int64_t depth : {1024, 131071}) {
    for (const double a : {127, -128}) {
      for (const double b : {127, -128}) {
        expect_product(TestTensor(i8, Array({2, depth}, a)), TestTensor(i8, Array({depth, 3}, b)), i32,
                       Array({2, 3}, a * b * static_cast<double>(depth)));
      }
    }
  }
}

Config valid() { return {.a = {f32, {2, 3, 4}}, .b = {f32, {4, 5}}, .output = {f32, {2, 3, 5}}}; }

TEST(Matmul, InfersTheOutputShape) {
  EXPECT_EQ(Matmul::output_shape({.a = {f32, {7, 1, 3, 4}}, .b = {f32, {2, 4, 5}}}), Dims({7, 2, 3, 5}));
  EXPECT_EQ(Matmul::output_shape({.a = {f32, {4}}, .b = {f32, {2, 4, 5}}}), Dims({2, 5}));
  EXPECT_EQ(Matmul::output_shape({.a = {f32, {3, 4}}, .b = {f32, {4}}}), Dims({3}));
  EXPECT_EQ(Matmul::output_shape({.a = {f32, {4}}, .b = {f32, {4}}}), Dims());
}

TEST(Matmul, RefusesBadShapes) {
  const auto refused = [](auto field, const TensorDesc& desc, std::string_view word) {
    return refuses_plan<Matmul>(with(valid(), field, desc), {"matmul: ", word});
  };
  EXPECT_TRUE(refused(&Config::b, {f32, {6, 5}}, "6"));
  EXPECT_TRUE(refused(&Config::b, {f32, {7, 4, 5}}, "7"));
  EXPECT_TRUE(refused(&Config::b, {f32, {}}, "()"));
  EXPECT_TRUE(refused(&Config::b, {f32, {4, 5}, {1}}, "stride"));
  EXPECT_TRUE(refused(&Config::b, {f32, {4, -5}, {5, 1}}, "negative"));
  EXPECT_TRUE(refused(&Config::b, {f32, {4, 5}, {INT64_MAX, 1}}, "large"));
  EXPECT_TRUE(refused(&Config::b, {f32, {4, 5}, {INT64_MIN, 1}}, "large"));
  EXPECT_TRUE(refused(&Config::a, {f32, {1LL << 40, 1LL << 40, 4}, {0, 0, 0}}, "large"));
  EXPECT_TRUE(refused(&Config::bias, {f32, {6}}, "bias"));
  EXPECT_TRUE(refused(&Config::bias, {f32, {3, 5}}, "bias"));
  EXPECT_TRUE(refused(&Config::scale, {f32, {7, 1, 5}}, "scale"));
  EXPECT_TRUE(refused(&Config::output, {f32, {2, 5, 3}}, "(2, 3, 5)"));
  EXPECT_TRUE(refused(&Config::output, {f32, {2, 3, 5}, {0, 5, 1}}, "overlap"));
  EXPECT_TRUE(refused(&Config::output, {f32, {2, 3, 5}, {15, 4, 1}}, "overlap"));
}

TEST(Matmul, RefusesBadTypes) {
  const auto refused = [](const Config& base, auto field, const TensorDesc& desc) {
    return refuses_plan<Matmul>(with(base, field, desc), {"matmul: ", name_of(desc.dtype)}, type_error);
  };
  EXPECT_TRUE(refused(valid(), &Config::b, {i8, {4, 5}}));
  EXPECT_TRUE(refused(valid(), &Config::b, {u16, {4, 5}}));
  EXPECT_TRUE(refused(valid(), &Config::bias, {i32, {5}}));
  EXPECT_TRUE(refused(valid(), &Config::scale, {i32, {5}}));
  EXPECT_TRUE(refused(valid(), &Config::output, {i32, {2, 3, 5}}));
  const Config scaled{.a = {i8, {3, 4}}, .b = {i8, {4, 5}}, .scale = TensorDesc(f32, {5}), .output = {i8, {3, 5}}};
  EXPECT_TRUE(refused(scaled, &Config::bias, {f32, {5}}));
  EXPECT_TRUE(refused(scaled, &Config::output, {i32, {3, 5}}));
}

TEST(Matmul, RefusesAnInt8DepthThatCouldOverflow) {
  const Config config{.a = {i8, {1, 131072}}, .b = {i8, {131072, 1}}, .output = {i32, {1, 1}}};
  EXPECT_TRUE(refuses_plan<Matmul>(config, {"matmul: ", "131072"}));
}

}  // namespace
}  // namespace tilewright::test
