// The activations on their own, through a norm that changes nothing.
#include "reference/activation.h"

#include <cfloat>
#include <cmath>

#include "reference/numbers.h"
#include "support/compare.h"
#include "support/differential.h"
#include "support/problems/volume.h"

namespace tilewright::test {
namespace {

using std::int64_t;

std::vector<Activation> activations() {
  std::vector<Activation> all(activation_kinds.begin() + 1, activation_kinds.end());
  for (const Activation::Kind kind : activation_kinds) {
    if (!Activation::traits_of(kind).parameter.empty()) all.insert(all.end(), {{kind, 0}, {kind, -2}});
  }
  return all;
}

/// Calls check(activation, inputs, results) for each activation and instruction set. The inputs are rounded to `dtype`.
void for_each_result(const std::vector<double>& values, DType dtype,
                     const std::function<void(const Activation&, const Array&, const Array&)>& check) {
  const TestTensor x(dtype, Array({1, 1, 1, 1, std::ssize(values)}, values));
  const TestTensor statistics(DType::f32, Array({1, 1, 2}, {0, 1}));
  const Array inputs = x.read();
  for (const Activation& activation : activations()) {
    const Trace trace(describe(activation));
    for_each_isa([&](Isa isa) {
      const TestTensor y(x.desc());
      const Norm norm{.statistics = statistics.desc(), .eps = 0, .activation = activation};
      GroupNorm({.input = x.desc(), .norm = norm, .output = y.desc(), .isa = isa})
          .run({.input = x.view(), .norm = {statistics.view()}, .output = y.view()});
      check(activation, inputs, y.read());
    });
  }
}

void expect_accurate(const std::vector<double>& values, DType dtype) {
  for_each_result(values, dtype, [&](const Activation& activation, const Array& x, const Array& y) {
    Expected expected = Expected::exactly(x).activated(activation);
    // Far to the left, an error relative to the input would hide any result.
    for (int64_t i = 0; i < x.size(); ++i) {
      expected.slack[i] = std::fmin(expected.slack[i], 1e-5 * std::abs(expected.values[i]) + 1e-7) + FLT_TRUE_MIN;
    }
    EXPECT_TRUE(rounds_from(y, dtype, expected.values, expected.slack));
  });
}

TEST(Activation, IsAccurateOnAFineGrid) {
  std::vector<double> values;
  for (int step = -20000; step <= 20000; ++step) values.push_back(step * 1.003e-3);
  expect_accurate(values, DType::f32);
}

TEST(Activation, IsAccurateAtEveryMagnitude) {
  std::vector<double> values{0, FLT_MAX, -FLT_MAX};
  for (int exponent = FLT_MIN_EXP; exponent < FLT_MAX_EXP; ++exponent) {
    for (const double digits : {1.0, 1.37, 1.99, -1.0, -1.37, -1.99}) values.push_back(std::ldexp(digits, exponent));
  }
  expect_accurate(values, DType::f32);
}

// A formula that cancels, such as exp(x) - 1, passes any absolute bound here.
TEST(Activation, KeepsItsRelativeErrorNearZero) {
  std::vector<double> values;
  for (int step = 0; step < 1000; ++step)
    values.insert(values.end(), {std::exp2(step / -16.0), -std::exp2(step / -16.0)});
  for_each_result(values, DType::f32, [](const Activation& activation, const Array& x, const Array& y) {
    const Array expected = reference::activate(x, activation);
    Array slack = expected;
    for (double& value : slack.values) value = 1e-6 * std::abs(value);
    EXPECT_TRUE(rounds_from(y, DType::f32, expected, slack));
  });
}

TEST(Activation, IsRoundedOnceForHalfPrecisionValues) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    std::vector<double> values;
    for (std::uint64_t bits = 0; bits < 1 << 16; bits += 3) values.push_back(reference::decode(dtype, bits));
    expect_accurate(values, dtype);
  }
}

TEST(Activation, TreatsNanAndInfinityAsPyTorchDoes) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for_each_result({NAN, -NAN, HUGE_VAL, -HUGE_VAL}, dtype,
                    [](const Activation& activation, const Array& x, const Array& y) {
                      EXPECT_TRUE(equal(y, reference::activate(x, activation)));
                    });
  }
}

// The L2 promise holds for a tensor of negative values too, whose results are small.
TEST(Activation, KeepsItsRelativeErrorToTheLeftOfZero) {
  for (const double start : {0, -1, -2}) {
    for_each_result(Random(0).reals({1000}, start - 1, start).values, DType::f32,
                    [&](const Activation& activation, const Array& x, const Array& y) {
                      EXPECT_TRUE(close(y, reference::activate(x, activation), tolerance(DType::f32))) << start;
                    });
  }
}

}  // namespace
}  // namespace tilewright::test
