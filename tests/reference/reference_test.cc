// The oracle itself is checked against values small enough to verify on paper.
#include <gtest/gtest.h>

#include <cmath>

#include "reference/activation.h"
#include "reference/conv3d.h"
#include "reference/conv_transpose3d.h"
#include "reference/formats.h"
#include "reference/matmul.h"
#include "reference/norm.h"
#include "reference/numbers.h"

namespace tilewright::reference {
namespace {

using Values = std::vector<double>;

TEST(Reference, EncodesKnownValues) {
  EXPECT_EQ(encode(DType::f16, 1), 0x3C00U);
  EXPECT_EQ(encode(DType::f16, 65519), 0x7BFFU);
  EXPECT_EQ(encode(DType::f16, -65520), 0xFC00U);
  EXPECT_EQ(encode(DType::f16, 0x3p-25), 2U);
  EXPECT_EQ(encode(DType::bf16, 259), 0x4382U);
  EXPECT_EQ(round_to(DType::i8, -2.5), -2);
  EXPECT_EQ(round_to(DType::i8, 127.5), 127);
  EXPECT_EQ(scale_word(0.5F, -3), 0x7FA03F000000U);
}

TEST(Reference, StoresKnownShapesAndOffsets) {
  EXPECT_EQ(stored_shape({Format::FRACTAL_Z}, {2, 4, 8, 8}), Shape({64, 1, 16, 16}));
  EXPECT_EQ(stored_offset({Format::FRACTAL_NZ}, {17, 18}, {3, 17}), 561);
  // The example of grouped weights in docs/formats.md.
  EXPECT_EQ(stored_shape({Format::FRACTAL_Z, 16, 6}, {48, 4, 3, 3}), Shape({18, 2, 16, 16}));
  EXPECT_EQ(stored_offset({Format::FRACTAL_Z, 16, 6}, {48, 4, 3, 3}, {42, 3, 0, 1}), 5287);
}

TEST(Reference, MultipliesAndSplits) {
  const Array a({2, 2}, {1, 2, 3, 4}), b({2, 2}, {5, 6, 7, 8});
  EXPECT_EQ(matmul(a, b, Array({2}, {1, 2}), Array({1}, 2)).values, Values({40, 48, 88, 104}));
  // Y is [[1,2,3],[2,4,6]] for the first item and [[12,15,18],[16,20,24]] for the second.
  const Array x1({2, 2, 1}, {1, 2, 3, 4}), x2({2, 1, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(transpose_batch_matmul(x1, x2, {.batch_split_factor = 3}).values,
            Values({1, 2, 2, 4, 3, 12, 6, 16, 15, 18, 20, 24}));
}

TEST(Reference, ConvolvesWithoutFlippingTheKernel) {
  const Array x({1, 1, 1, 1, 5}, {1, 2, 3, 4, 5}), w({1, 1, 1, 1, 2}, {1, 10});
  EXPECT_EQ(conv3d(x, w, Array({1}, 100), {{1, 1, 2}, {0, 0, 1}, {0, 0, 1}, {1, 1, 2}}).values,
            Values({120, 142, 104}));
}

TEST(Reference, SpreadsEachInputOverTheTransposedKernel) {
  const Array x({1, 1, 1, 1, 3}, {1, 2, 3}), w({1, 1, 1, 1, 2}, {1, 10});
  EXPECT_EQ(conv_transpose3d(x, w, Array({1}, 100), {{1, 1, 3}, {0, 0, 1}, {0, 0, 2}, {1, 1, 2}}).values,
            Values({100, 110, 102, 100, 120, 103, 100, 130, 100}));
  const Array two({1, 2, 1, 1, 1}, {1, 10}), grouped({2, 2, 1, 1, 1}, {1, 2, 3, 4});
  EXPECT_EQ(conv_transpose3d(two, grouped, {}, {}).values, Values({31, 42}));
  EXPECT_EQ(conv_transpose3d(two, grouped, {}, {.groups = 2}).values, Values({1, 2, 30, 40}));
}

TEST(Reference, NormalisesGroupsWithTheBiasedVariance) {
  const Array x({1, 2, 2}, {1, 3, 5, 7});
  EXPECT_EQ(statistics(x, 2).values, Values({2, 1, 6, 1}));
  EXPECT_EQ(statistics(x, 1).values, Values({4, 5}));
  EXPECT_EQ(pool_statistics(statistics(x, 2), 1).values, Values({4, 5}));
  EXPECT_EQ(normalize(x, statistics(x, 1), 11, Array({2}, {4, 8}), Array({2}, {0, 100})).values,
            Values({-3, -1, 102, 106}));
}

TEST(Reference, Activates) {
  using enum Activation::Kind;
  EXPECT_EQ(activate(Array({2}, {-2, 3}), relu).values, Values({0, 3}));
  EXPECT_EQ(activate(Array({2}, {-2, 3}), {leaky_relu, 0.25}).values, Values({-0.5, 3}));
  EXPECT_NEAR(activate(std::log(3.0), silu), 0.75 * std::log(3.0), 1e-15);
  EXPECT_NEAR(activate(-1, gelu), -0.158655253931457, 1e-15);
  EXPECT_NEAR(activate(std::log(3.0), sigmoid), 0.75, 1e-15);
  EXPECT_NEAR(activate(-std::log(4.0), elu), -0.75, 1e-15);
  EXPECT_NEAR(activate(-std::log(4.0), {elu, 2}), -1.5, 1e-15);
  EXPECT_EQ(activate(3, {elu, 2}), 3);
  EXPECT_TRUE(std::isnan(activate(NAN, relu)));
}

}  // namespace
}  // namespace tilewright::reference
