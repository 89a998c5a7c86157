#include "reference/norm.h"

#include <cmath>
#include <numeric>

namespace tilewright::reference {

using std::int64_t;

Array statistics(const Array& x, int64_t groups) {
  Array result({x.shape[0], groups, 2});
  const int64_t count = element_count({x.shape.begin() + 1, x.shape.end()}) / groups;
  for (int64_t group = 0; group < x.shape[0] * groups; ++group) {
    double sum = 0, squares = 0;
    for (int64_t i = group * count; i < (group + 1) * count; ++i) sum += x[i];
    const double mean = sum / static_cast<double>(count);
    for (int64_t i = group * count; i < (group + 1) * count; ++i) squares += (x[i] - mean) * (x[i] - mean);
    result[2 * group] = mean;
    result[2 * group + 1] = squares / static_cast<double>(count);
  }
  return result;
}

// The variance of the whole is the variance of the means plus the mean of the variances.
Array pool_statistics(const Array& parts, int64_t groups) {
  Array means({parts.shape[0], parts.shape[1]}), variances(means.shape);
  for (int64_t i = 0; i < means.size(); ++i) {
    means[i] = parts[2 * i];
    variances[i] = parts[2 * i + 1];
  }
  Array result = statistics(means, groups);
  const Array within = statistics(variances, groups);
  for (int64_t i = 0; i < result.size(); i += 2) result[i + 1] += within[i];
  return result;
}

Array normalize(const Array& x, const Array& statistics, double eps, const std::optional<Array>& gamma,
                const std::optional<Array>& beta) {
  const int64_t channels = x.shape[1], members = channels / statistics.shape[1];
  const int64_t positions = element_count({x.shape.begin() + 2, x.shape.end()});
  Array y(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t group = i / positions / members, channel = i / positions % channels;
    const double standard = (x[i] - statistics[2 * group]) / std::sqrt(statistics[2 * group + 1] + eps);
    y[i] = standard * (gamma ? (*gamma)[channel] : 1) + (beta ? (*beta)[channel] : 0);
  }
  return y;
}

Array normalize_along(const Array& x, int axis, bool rms, double eps, const std::optional<Array>& gamma,
                      const std::optional<Array>& beta) {
  Array moments;
  return along(x, axis, x.shape[axis], [&](const Line& line, int64_t i) {
    if (i == 0) moments = statistics({{1, std::ssize(line)}, line}, 1);
    const double standard = rms ? line[i] / std::sqrt(moments[1] + moments[0] * moments[0] + eps)
                                : (line[i] - moments[0]) / std::sqrt(moments[1] + eps);
    return standard * (gamma ? (*gamma)[i] : 1) + (beta ? (*beta)[i] : 0);
  });
}

Array softmax(const Array& x, int axis) {
  double sum = 0;
  return along(x, axis, x.shape[axis], [&](const Line& line, int64_t i) {
    if (i == 0)
      sum = std::accumulate(line.begin(), line.end(), 0.0, [](double all, double one) { return all + std::exp(one); });
    return std::exp(line[i]) / sum;
  });
}

}  // namespace tilewright::reference
