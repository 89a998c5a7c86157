#include "tilewright/tensor.h"

#include "support/refusal.h"
#include "support/test_tensor.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Dims, ActsAsAList) {
  Dims dims;
  EXPECT_TRUE(dims.empty());
  dims.push_back(4);
  dims.push_back(5);
  dims[0] = 3;
  EXPECT_EQ(to_shape(dims), Shape({3, 5}));
  EXPECT_EQ(dims.back(), 5);
  EXPECT_EQ(dims, Dims({3, 5}));
  EXPECT_NE(dims, Dims({3, 5, 0}));
  EXPECT_EQ(to_string(dims), "(3, 5)");
}

TEST(Dims, RefusesToGrowPastTheHighestRank) {
  Dims full = to_dims(Shape(max_rank, 1));
  EXPECT_TRUE(refuses([&] { full.push_back(1); }, {"rank"}));
  EXPECT_EQ(full.size(), max_rank);
  EXPECT_TRUE(refuses([] { to_dims(Shape(max_rank + 1, 1)); }, {"rank"}));
}

TEST(TensorDesc, IsDenseAndRowMajorByDefault) {
  const TensorDesc desc(f16, {2, 3, 4});
  EXPECT_EQ(desc.strides, Dims({12, 4, 1}));
  EXPECT_EQ(desc.element_count(), 24);
  EXPECT_EQ(to_string(desc), "float16 (2, 3, 4) with strides (12, 4, 1)");
  EXPECT_EQ(TensorDesc(f32, {}).element_count(), 1);
  EXPECT_EQ(TensorDesc(f32, {5, 0}).element_count(), 0);
  EXPECT_EQ(TensorDesc(i8, {1 << 20, 1 << 20}).element_count(), 1LL << 40);
}

TEST(TensorDesc, RefusesNegativeAndOverflowingShapes) {
  EXPECT_TRUE(refuses([] { TensorDesc(f32, {2, -3}); }, {"negative", "-3"}));
  EXPECT_TRUE(refuses([] { TensorDesc(f32, {1LL << 32, 1LL << 32}); }, {"overflow"}));
  EXPECT_TRUE(refuses([] { (void)TensorDesc(f32, {1LL << 62, 2}, {0, 0}).element_count(); }, {"overflow"}));
}

TEST(TensorDesc, PermutesAsNumpyTranspose) {
  const TensorDesc desc(f32, {2, 3, 4});
  EXPECT_EQ(desc.permuted({1, 2, 0}), TensorDesc(f32, {3, 4, 2}, {4, 1, 12}));
  for (const Dims& order : {Dims{0, 1}, Dims{0, 1, 1}, Dims{0, 1, -1}, Dims{0, 1, 3}}) {
    EXPECT_TRUE(refuses([&] { (void)desc.permuted(order); }, {"permutation"}));
  }
}

}  // namespace
}  // namespace tilewright::test
