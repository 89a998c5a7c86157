#include <cker/operation/BatchMatMul.h>

#include <array>
#include <optional>

#include "reference/matmul.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/refusal.h"

namespace tilewright::test {
namespace {

namespace cker = nnfw::cker;

cker::Shape shape_of(const TestTensor& tensor) {
  cker::Shape shape;
  shape.BuildFrom(tensor.desc().shape);
  return shape;
}

class CkerBatchMatMul : public testing::Test {
 protected:
  TestTensor draw(const Shape& shape) { return {DType::f32, random.reals(shape)}; }

  /// One inference, as a runtime makes it. It is right if it gives lhs @ `rhs_values`.
  testing::AssertionResult infer(const TestTensor& lhs, const TestTensor& rhs, const Array& rhs_values, bool adj_x,
                                 bool adj_y, std::optional<bool> rhs_const = {}) {
    const Array expected = reference::batch_matmul(lhs.read(), rhs_values, adj_x, adj_y);
    const TestTensor output(TensorDesc(DType::f32, to_dims(expected.shape)));
    if (rhs_const) {
      kernel.prepare(shape_of(lhs), shape_of(rhs), adj_x, adj_y, *rhs_const);
    } else {
      kernel.prepare(shape_of(lhs), shape_of(rhs), adj_x, adj_y);
    }
    kernel(shape_of(lhs), static_cast<const float*>(lhs.data()), shape_of(rhs), static_cast<const float*>(rhs.data()),
           adj_x, adj_y, cker::Shape(), static_cast<float*>(output.data()));
    return close(output.read(), expected, tolerance(DType::f32));
  }

  Random random{0};
  cker::BatchMatMul kernel;
};

TEST_F(CkerBatchMatMul, EveryRankAndFlagOnOneObject) {
  const std::vector<Shape> lhs_batches{{}, {3}, {1, 3}, {2, 4, 1}}, rhs_batches{{}, {1}, {4, 3}, {2, 1, 3}};
  for (const Shape& lhs_batch : lhs_batches) {
    for (const Shape& rhs_batch : rhs_batches) {
      for (int flags = 0; flags < 4; ++flags) {
        const bool adj_x = flags % 2 == 1, adj_y = flags >= 2;
        Shape left = lhs_batch, right = rhs_batch;
        left.insert(left.end(), {adj_x ? 7 : 5, adj_x ? 5 : 7});
        right.insert(right.end(), {adj_y ? 9 : 7, adj_y ? 7 : 9});
        const TestTensor rhs = draw(right);
        EXPECT_TRUE(infer(draw(left), rhs, rhs.read(), adj_x, adj_y));
        EXPECT_TRUE(infer(draw(left), rhs, rhs.read(), adj_x, adj_y, true));
      }
    }
  }
}

TEST_F(CkerBatchMatMul, OnlyAConstantRhsIsKept) {
  const TestTensor lhs = draw({2, 5, 8});
  TestTensor rhs = draw({8, 8});
  const Array first = rhs.read();
  EXPECT_TRUE(infer(lhs, rhs, first, false, false, true));
  // Breaking the promise shows that later calls read the packed copy.
  rhs.write(random.reals({8, 8}));
  EXPECT_TRUE(infer(lhs, rhs, first, false, false, true));
  EXPECT_TRUE(infer(lhs, rhs, rhs.read(), false, true, true));
  rhs.write(first);
  EXPECT_TRUE(infer(lhs, rhs, first, false, true, false));
  rhs.write(random.reals({8, 8}));
  EXPECT_TRUE(infer(lhs, rhs, rhs.read(), false, true));
}

TEST_F(CkerBatchMatMul, AConstantRhsServesAnyLhs) {
  const TestTensor rhs = draw({3, 40, 70});
  for (const Shape& shape : {Shape{1, 40}, Shape{3, 100, 40}, Shape{2, 1, 3, 40}, Shape{0, 40}}) {
    EXPECT_TRUE(infer(draw(shape), rhs, rhs.read(), false, false, true));
  }
}

TEST_F(CkerBatchMatMul, AdjYAloneNeedsNoPrepareAndDisturbsNone) {
  const auto multiply = [&](const TestTensor& lhs, const TestTensor& rhs, bool adj_y) {
    const Array expected = reference::batch_matmul(lhs.read(), rhs.read(), false, adj_y);
    const TestTensor output(TensorDesc(DType::f32, to_dims(expected.shape)));
    kernel(shape_of(lhs), static_cast<const float*>(lhs.data()), shape_of(rhs), static_cast<const float*>(rhs.data()),
           false, adj_y, cker::Shape(), static_cast<float*>(output.data()));
    return close(output.read(), expected, tolerance(DType::f32));
  };
  EXPECT_TRUE(multiply(draw({2, 5, 7}), draw({9, 7}), true));
  EXPECT_TRUE(multiply(draw({3, 4}), draw({2, 6, 4}), true));
  const TestTensor lhs = draw({5, 8}), constant = draw({8, 8});
  EXPECT_TRUE(infer(lhs, constant, constant.read(), false, false, true));
  EXPECT_TRUE(multiply(lhs, draw({8, 8}), true));
  EXPECT_TRUE(multiply(lhs, draw({8, 8}), true));
  EXPECT_TRUE(multiply(lhs, constant, false));
}

TEST_F(CkerBatchMatMul, Mistakes) {
  const cker::Shape square{2, 2};
  const float lhs[] = {1, 2, 3, 4}, rhs[] = {5, 6, 7, 8};
  std::array<float, 4> output{};
  const auto run = [&](bool adj_y) { kernel(square, lhs, square, rhs, false, adj_y, square, output.data()); };
  EXPECT_TRUE(refuses([&] { run(false); }, {"prepare must be called first"}));
  kernel.prepare(square, square, false, true);
  EXPECT_TRUE(refuses([&] { run(false); }, {"same shapes and flags"}));
  EXPECT_TRUE(refuses([&] { kernel(square, nullptr, square, rhs, false, true, square, output.data()); }, {"null"}));
  EXPECT_TRUE(refuses([&] { kernel.prepare({2}, square, false, false); }, {"lhs must have rank 2 to 5, got 1"}));
  EXPECT_TRUE(refuses([&] { kernel.prepare(square, cker::Shape(6, 2), false, false); }, {"rhs", "got 6"}));
  EXPECT_THROW(kernel.prepare({2, 3}, square, false, false), Error);
  EXPECT_THROW(kernel.prepare({2, 2, 2}, {3, 2, 2}, false, false), Error);
  EXPECT_THROW(kernel.prepare({-2, 2}, square, false, false), Error);
  run(true);  // a refused prepare leaves the last good one in force
  EXPECT_EQ(output, (std::array<float, 4>{17, 23, 39, 53}));
}

TEST(CkerShape, InlineAndLarge) {
  static_assert(std::is_copy_constructible_v<cker::Shape> && !std::is_copy_assignable_v<cker::Shape>);
  cker::Shape shape{2, 3};
  EXPECT_TRUE(cker::Shape::ExtendedShape(4, shape) == cker::GetShape({1, 1, 2, 3}));
  shape.ReplaceWith(cker::Shape(cker::Shape::kMaxSmallSize + 1, 2));
  const cker::Shape copy = shape;
  shape.SetDim(6, 5);
  EXPECT_EQ(shape.FlatSize(), 320);
  EXPECT_EQ(copy.FlatSize(), 128);
  EXPECT_TRUE(shape != copy);
  EXPECT_EQ(cker::Shape().FlatSize(), 1);
  EXPECT_TRUE(refuses([&] { shape.SetDim(7, 1); }, {"no axis 7"}));
  EXPECT_TRUE(refuses([&] { cker::Shape::ExtendedShape(6, shape); }, {"cannot extend"}));
  EXPECT_TRUE(refuses([] { static_cast<void>(cker::Shape(2, 65536).FlatSize()); }, {"does not fit"}));
}

}  // namespace
}  // namespace tilewright::test
