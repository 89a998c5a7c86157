#include "reference/zoom.h"

#include <algorithm>
#include <cmath>

namespace tilewright::reference {
namespace {

constexpr std::int64_t margin = 40;

double at(const Line& line, double index) {
  return line[static_cast<std::size_t>(std::clamp(index, 0.0, static_cast<double>(line.size()) - 1))];
}

/// Solves (c[i - 1] + 4 c[i] + c[i + 1]) / 6 = x[i] by elimination, on the line with a margin at each end.
Line spline_coefficients(const Line& line) {
  const std::int64_t count = std::ssize(line) + 2 * margin;
  Line diagonal(count, 4), c(count);
  diagonal.front() = diagonal.back() = 5;
  for (std::int64_t i = 0; i < count; ++i) c[i] = 6 * at(line, static_cast<double>(i - margin));
  for (std::int64_t i = 1; i < count; ++i) {
    diagonal[i] -= 1 / diagonal[i - 1];
    c[i] -= c[i - 1] / diagonal[i - 1];
  }
  for (std::int64_t i = count - 1; i >= 0; --i) c[i] = (c[i] - (i + 1 < count ? c[i + 1] : 0)) / diagonal[i];
  return c;
}

}  // namespace

Array zoom(const Array& x, int axis, std::int64_t size, Interpolation method, bool align_corners) {
  const auto n = static_cast<double>(x.shape[axis]), m = static_cast<double>(size);
  Line solved, c;
  return along(x, axis, size, [&](const Line& line, std::int64_t index) {
    const auto k = static_cast<double>(index);
    const double place = align_corners ? (size > 1 ? k * ((n - 1) / (m - 1)) : 0) : (k + 0.5) * (n / m) - 0.5;
    const double i = std::floor(place), t = place - i, u = 1 - t;
    if (method == Interpolation::nearest) return at(line, t >= 0.5 ? i + 1 : i);
    if (method == Interpolation::nearest_floor) return at(line, t > 0.5 ? i + 1 : i);
    if (method == Interpolation::linear) return u * at(line, i) + t * at(line, i + 1);
    if (solved != line) c = spline_coefficients(solved = line);
    const double j = i + margin;
    return (u * u * u * at(c, j - 1) + (3 * t * t * t - 6 * t * t + 4) * at(c, j) +
            (3 * u * u * u - 6 * u * u + 4) * at(c, j + 1) + t * t * t * at(c, j + 2)) /
           6;
  });
}

}  // namespace tilewright::reference
