#include "reference/resample.h"

#include <algorithm>
#include <cmath>

namespace tilewright::reference {
namespace {

using std::int64_t;

double real(int64_t value) { return static_cast<double>(value); }

/// The largest of none is minus infinity, and NaN beats any number.
double pooled(PoolKind kind, const Line& values, int64_t divisor) {
  double result = kind == PoolKind::max ? -HUGE_VAL : 0;
  for (const double value : values) {
    if (kind == PoolKind::average) result += value / real(divisor);
    if (kind == PoolKind::max && (value > result || std::isnan(value))) result = value;
  }
  return result;
}

}  // namespace

Array pool(const Array& x, int axis, PoolKind kind, const PoolWindow& window) {
  const int64_t extent = x.shape[axis];
  const double steps =
      real(extent + 2 * window.padding - window.dilation * (window.kernel - 1) - 1) / real(window.stride);
  auto size = static_cast<int64_t>(window.ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1;
  if (window.ceil_mode && (size - 1) * window.stride >= extent + window.padding) --size;
  return along(x, axis, size, [&](const Line& line, int64_t i) {
    Line inside;
    int64_t with_padding = 0;
    for (int64_t tap = 0; tap < window.kernel; ++tap) {
      const int64_t at = i * window.stride - window.padding + tap * window.dilation;
      if (at >= 0 && at < extent) inside.push_back(line[at]);
      with_padding += at < extent + window.padding ? 1 : 0;
    }
    return pooled(kind, inside, window.counts_padding ? with_padding : std::ssize(inside));
  });
}

Array adaptive_pool(const Array& x, int axis, PoolKind kind, int64_t size) {
  return along(x, axis, size, [&](const Line& line, int64_t i) {
    const auto edge = [&](int64_t index) { return real(index * std::ssize(line)) / real(size); };
    const Line inside(line.begin() + std::lround(std::floor(edge(i))),
                      line.begin() + std::lround(std::ceil(edge(i + 1))));
    return pooled(kind, inside, std::ssize(inside));
  });
}

Array resize(const Array& x, int axis, ResizeMode mode, int64_t size, bool align_corners) {
  const int64_t extent = x.shape[axis];
  return along(x, axis, size, [&](const Line& line, int64_t i) {
    const auto at = [&](double place) {
      return line[std::clamp<int64_t>(std::lround(std::floor(place)), 0, extent - 1)];
    };
    if (mode == ResizeMode::nearest)
      return at(static_cast<float>(i) * (static_cast<float>(extent) / static_cast<float>(size)));
    const double centre = real((2 * i + 1) * extent) / real(2 * size);
    if (mode == ResizeMode::nearest_exact) return at(centre);
    const double place = !align_corners ? centre - 0.5 : (size > 1 ? real(i * (extent - 1)) / real(size - 1) : 0);
    const double share = place - std::floor(place);
    return at(place) * (1 - share) + at(place + 1) * share;
  });
}

Array pad(const Array& x, int axis, PadMode mode, int64_t before, int64_t after, double value) {
  const int64_t extent = x.shape[axis];
  return along(x, axis, before + extent + after, [&](const Line& line, int64_t i) {
    const int64_t at = i - before;
    if (mode == PadMode::reflect) return line[extent - 1 - std::abs(extent - 1 - std::abs(at))];
    if (mode == PadMode::replicate) return line[std::clamp<int64_t>(at, 0, extent - 1)];
    if (mode == PadMode::circular) return line[(at + extent) % extent];
    return at >= 0 && at < extent ? line[at] : value;
  });
}

}  // namespace tilewright::reference
