#include "reference/matmul.h"

#include <numeric>
#include <utility>

namespace tilewright::reference {
namespace {

using std::int64_t;

Shape batch_of(const Array& matrices) { return {matrices.shape.begin(), matrices.shape.end() - 2}; }

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Array swap_last_axes(const Array& array) {
  Shape order(array.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[order.size() - 2], order.back());
  return transpose(array, order);
}

}  // namespace

Array matmul(const Array& a, const Array& b, const std::optional<Array>& bias, const std::optional<Array>& scale) {
  const Array rows = a.rank() == 1 ? reshape(a, {1, a.size()}) : a;
  const Array columns = b.rank() == 1 ? reshape(b, {b.size(), 1}) : b;
  const Shape batch = broadcast_shapes(batch_of(rows), batch_of(columns));
  const int64_t m = rows.shape[rows.rank() - 2], k = rows.shape.back(), n = columns.shape.back();
  const Array left = broadcast_to(rows, joined(batch, {m, k}));
  const Array right = broadcast_to(columns, joined(batch, {k, n}));
  const Array add = broadcast_to(bias.value_or(Array({1}, 0.0)), joined(batch, {1, n}));
  const Array factor = broadcast_to(scale.value_or(Array({1}, 1.0)), joined(batch, {1, n}));

  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(m);
  if (b.rank() > 1) shape.push_back(n);
  Array y(shape);
  for (int64_t row = 0; row < element_count(batch) * m; ++row) {
    const int64_t item = row / m;
    for (int64_t p = 0; p < k; ++p) {
      const double x = left[row * k + p];
      for (int64_t j = 0; j < n; ++j) y[row * n + j] += x * right[(item * k + p) * n + j];
    }
    for (int64_t j = 0; j < n; ++j) y[row * n + j] = (y[row * n + j] + add[item * n + j]) * factor[item * n + j];
  }
  return y;
}

Array batch_matmul(const Array& lhs, const Array& rhs, bool adj_x, bool adj_y) {
  return matmul(adj_x ? swap_last_axes(lhs) : lhs, adj_y ? swap_last_axes(rhs) : rhs);
}

Array transpose_batch_matmul(const Array& x1, const Array& x2, const TransposeBatchMatmulParams& params) {
  const Array a = transpose(x1, params.perm_x1), b = transpose(x2, params.perm_x2);
  const int64_t batch = a.shape[0], m = a.shape[1], n = b.shape[2], f = params.batch_split_factor;
  const auto per_column = [&](const std::optional<Array>& values) -> std::optional<Array> {
    if (!values) return {};
    return reshape(*values, {values->size() == n ? 1 : batch, 1, n});
  };
  const Array y = transpose(matmul(a, b, per_column(params.bias), per_column(params.scale)), params.perm_y);
  if (params.scale) return reshape(y, {m, 1, batch * n});
  return f > 1 ? transpose(reshape(y, {m, f, batch * n / f}), {1, 0, 2}) : y;
}

}  // namespace tilewright::reference
