#include "reference/attention_quant.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/numbers.h"

namespace tilewright::reference {
namespace {

using std::int64_t;

constexpr double unit = 0x1p-24;

double or_zero(const std::optional<Array>& values, int64_t index) { return values ? (*values)[index] : 0; }

struct Probabilities {
  Array values;
  double relative_error;  ///< of a float32 computation
};

/// `query` counts the rows of all windows and heads.
Probabilities probabilities(const AttentionQuantInputs& in, int64_t query) {
  const int64_t heads = in.q.shape[1], tokens = in.q.shape[2], size = in.q.shape[3];
  Array row({tokens});
  double magnitude = 0;
  for (int64_t key = 0; key < tokens; ++key) {
    double sum = or_zero(in.score_bias, key);
    for (int64_t e = 0; e < size; ++e) sum += in.q[query * size + e] * in.k[(query / tokens * tokens + key) * size + e];
    row[key] = sum * in.score_scale[key] + or_zero(in.mask, query % (heads * tokens) * tokens + key);
    if (std::isfinite(row[key]))
      magnitude = std::max({magnitude, std::abs(sum * in.score_scale[key]), std::abs(row[key])});
  }
  const double largest = *std::ranges::max_element(row.values);
  for (double& value : row.values) value = std::exp(value - largest);
  const double total = std::accumulate(row.values.begin(), row.values.end(), 0.0);
  for (double& value : row.values) value /= total;
  return {row, unit * (12 * magnitude + 32 + static_cast<double>(tokens) / 4)};
}

}  // namespace

Approximation swin_attention_quant(const AttentionQuantInputs& in) {
  const int64_t tokens = in.q.shape[2], size = in.q.shape[3];
  Approximation result{Array(in.q.shape), Array(in.q.shape)};
  for (int64_t query = 0; query < in.q.size() / size; ++query) {
    const auto [p, relative_error] = probabilities(in, query);
    Array sums({size}), doubts({size});
    for (int64_t key = 0; key < tokens; ++key) {
      const double scaled = p[key] * in.quant_scale[key], level = scaled + or_zero(in.quant_offset, key);
      const double error = std::abs(scaled) * relative_error + 2 * unit * std::abs(level);
      const double u = std::isnan(level) ? level : round_to(DType::i8, level);
      const double steps = round_to(DType::i8, level + error) - round_to(DType::i8, level - error);
      for (int64_t e = 0; e < size; ++e) {
        const double value = in.v[(query / tokens * tokens + key) * size + e];
        sums[e] += u * value;
        doubts[e] += steps * std::abs(value);
      }
    }
    for (int64_t e = 0; e < size; ++e) {
      const double value = (sums[e] + or_zero(in.output_bias, e)) * in.output_scale[e];
      result.values[query * size + e] = value;
      result.slack[query * size + e] = doubts[e] * std::abs(in.output_scale[e]) + 4 * unit * std::abs(value);
    }
  }
  return result;
}

}  // namespace tilewright::reference
