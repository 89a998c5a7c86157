#include "support/expected.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "reference/activation.h"
#include "reference/norm.h"
#include "reference/numbers.h"
#include "support/compare.h"

namespace tilewright::test {
namespace {

/// The relative error of one float32 rounding.
constexpr double unit = 0x1p-24;

double norm(const Array& array) {
  double sum = 0;
  for (const double value : array.values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum);
}

/// No relative error can be promised for values that overflow float16 or are subnormal in it.
bool fits_float16(const Array& array) {
  const auto overflows = [](double value) { return std::isfinite(value) && std::abs(value) > 65000; };
  return norm(array) > 1e-3 * std::sqrt(array.size()) && std::ranges::none_of(array.values, overflows);
}

Array draw_extremes(Random& random, DType dtype, const Shape& shape) {
  Array values = random.reals(shape, random.pick({-1, 0}), 1);
  const std::int64_t highest = random.integer(-20, 15), lowest = random.integer(-20, highest);
  for (double& value : values.values) {
    value = dtype == DType::i8 ? (value < 0 ? 127 : -128)
                               : std::ldexp(value, static_cast<int>(random.integer(lowest, highest)));
  }
  return values;
}

}  // namespace

Array draw_values(Random& random, Data data, DType dtype, const Shape& shape) {
  if (data == Data::small_integers) return random.integers(shape, -3, 3);
  if (data == Data::extremes && dtype != DType::i32) return draw_extremes(random, dtype, shape);
  if (dtype == DType::i8) return random.integers(shape, -128, 127);
  if (dtype == DType::i32) return random.integers(shape, -20000, 20000);
  Array values = random.reals(shape);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (int planted = 0; data == Data::non_finite && values.size() > 0 && planted < 2; ++planted) {
    const double value = random.pick<double>({NAN, infinity, -infinity});
    values[random.integer(0, values.size() - 1)] = value;
  }
  return values;
}

Array stored_scales(Random& random, DType dtype, Array scales) {
  if (is_float(dtype)) return scales;
  const std::uint64_t kept = random.one_in(4) ? ~(1ULL << 46) : ~0ULL;  // some callers leave bit 46 out
  for (double& scale : scales.values) {
    const int offset = static_cast<int>(random.integer(-256, 255));
    scale = static_cast<double>(reference::scale_word(static_cast<float>(scale), offset) & kept);
  }
  return scales;
}

Array absolute(Array array) {
  for (double& value : array.values) value = std::abs(value);
  return array;
}

Expected Expected::exactly(const Array& values) { return {values, Array(values.shape)}; }

Expected Expected::summed(const Array& values, Array magnitude, std::int64_t roundings) {
  const bool well_conditioned = norm(magnitude) <= 100 * norm(values);
  for (double& value : magnitude.values) value *= static_cast<double>(roundings) * unit;
  return {values, std::move(magnitude), well_conditioned};
}

Expected Expected::plus(const std::optional<Array>& addend) const {
  if (!addend) return *this;
  Expected sum = *this;
  for (std::int64_t i = 0; i < values.size(); ++i) {
    sum.values[i] += (*addend)[i];
    sum.slack[i] += 2 * unit * (std::abs(values[i]) + std::abs((*addend)[i]));
  }
  sum.well_conditioned &= norm(values) <= 2 * norm(sum.values);
  return sum;
}

Expected Expected::activated(const Activation& activation) const {
  using enum Activation::Kind;
  if (activation.kind == none) return *this;
  Expected result{reference::activate(values, activation), slack};
  constexpr double steepest = 1.5;  // hardswish's
  const double gain = std::max<double>(steepest, std::abs(activation.slope));
  const double own_error = activation.kind == relu ? 0 : 8 * unit;
  for (std::int64_t i = 0; i < values.size(); ++i) {
    const double magnitude = std::max(gain * std::abs(values[i]), std::abs(result.values[i]));
    result.slack[i] = std::isfinite(values[i]) ? gain * slack[i] + own_error * magnitude : 0;
  }
  result.well_conditioned = well_conditioned && norm(values) <= 3 * norm(result.values);
  return result;
}

Expected Expected::channel_statistics(const Array& values) {
  Expected result = exactly(reference::statistics(values, values.shape[1]));
  for (std::int64_t i = 0; i < result.values.size(); i += 2) {
    const double mean = result.values[i], variance = result.values[i + 1], spread = std::sqrt(variance);
    result.slack[i] = unit * std::abs(mean) + 64 * unit * spread;
    result.slack[i + 1] = tolerance(DType::f32) * variance + 0x1p-48 * mean * mean;
  }
  result.well_conditioned = values.size() >= 8 * result.values.size();
  return result;
}

testing::AssertionResult Expected::operator()(const TestTensor& output) const {
  const DType dtype = output.desc().dtype;
  const Array actual = output.read();
  testing::AssertionResult verdict = rounds_from(actual, dtype, values, slack);
  if (!verdict || !is_float(dtype) || !well_conditioned) return verdict;
  return dtype != DType::f16 || fits_float16(values) ? close(actual, values, tolerance(dtype)) : verdict;
}

}  // namespace tilewright::test
