#include "support/compare.h"

#include <cmath>
#include <functional>

#include "reference/numbers.h"

namespace tilewright::test {
namespace {

using std::int64_t;
using testing::AssertionResult;
using testing::PrintToString;

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// `accept` judges an element by its position.
AssertionResult each_element(const Array& actual, const Array& expected, const std::function<bool(int64_t)>& accept) {
  if (actual.shape != expected.shape) {
    return testing::AssertionFailure() << "the shape is " << PrintToString(actual.shape) << ", expected "
                                       << PrintToString(expected.shape);
  }
  int64_t wrong = 0, first = 0;
  for (int64_t i = expected.size() - 1; i >= 0; --i) {
    if (accept(i)) continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << expected.size() << " elements are wrong; the first, at "
                                     << PrintToString(reference::unflatten(first, expected.shape)) << ", is "
                                     << actual[first] << ", expected " << expected[first];
}

}  // namespace

double tolerance(DType dtype) {
  if (dtype == DType::f32) return 2e-5;
  if (dtype == DType::f16) return 1e-3;
  return dtype == DType::bf16 ? 4e-3 : 0;
}

double relative_l2(const Array& actual, const Array& expected) {
  double error = 0, norm = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) continue;
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

AssertionResult equal(const Array& actual, const Array& expected) {
  return each_element(actual, expected, [&](int64_t i) { return same(actual[i], expected[i]); });
}

AssertionResult same_bits(const TestTensor& actual, const Bits& expected) {
  const Bits bits = actual.bits();
  const auto is_nan = [&](std::uint32_t element) {
    return std::isnan(reference::decode(actual.desc().dtype, element));
  };
  const auto as_array = [&](const Bits& all) {
    return Array(to_shape(actual.desc().shape), std::vector<double>(all.begin(), all.end()));
  };
  return each_element(as_array(bits), as_array(expected),
                      [&](int64_t i) { return bits[i] == expected[i] || (is_nan(bits[i]) && is_nan(expected[i])); });
}

AssertionResult close(const Array& actual, const Array& expected, double bound) {
  AssertionResult finite = each_element(actual, expected, [&](int64_t i) {
    return std::isfinite(expected[i]) ? std::isfinite(actual[i]) : same(actual[i], expected[i]);
  });
  if (!finite) return finite;
  const double error = relative_l2(actual, expected);
  if (error <= bound) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the relative L2 error is " << error << ", above " << bound;
}

AssertionResult rounds_from(const Array& actual, DType dtype, const Array& expected, const Array& slack) {
  return each_element(actual, expected, [&](int64_t i) {
    if (!std::isfinite(expected[i])) return same(actual[i], reference::round_to(dtype, expected[i]));
    return actual[i] >= reference::round_to(dtype, expected[i] - slack[i]) &&
           actual[i] <= reference::round_to(dtype, expected[i] + slack[i]);
  });
}

}  // namespace tilewright::test
