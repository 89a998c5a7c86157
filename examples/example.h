// What the examples share: input data, and a check against plain loops in double.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace example {

/// Values from -bound to bound, the same on every run.
template <typename T = float>
std::vector<T> noise(std::int64_t count, double bound = 1) {
  static std::uint32_t state = 1;
  std::vector<T> values(count);
  for (T& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<T>(bound * (state / 2147483648.0 - 1));
  }
  return values;
}

/// Prints the relative L2 error and returns the program's exit status. The default bound is the one promised for
/// float32.
inline int check(const char* name, const std::vector<float>& result, const std::vector<double>& expected,
                 double bound = 2e-5) {
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += (result[i] - expected[i]) * (result[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  const double error = std::sqrt(difference / norm);
  const bool good = error <= bound;
  std::printf("%s: relative error %.1e, %s\n", name, error, good ? "ok" : "WRONG");
  return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace example
