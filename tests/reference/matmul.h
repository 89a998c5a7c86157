// Matrix products in float64. Results are not rounded, and scales are plain values (see scale_values).
#pragma once

#include <cstdint>
#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// (a @ b + bias) * scale, by numpy.matmul's rules. bias and scale broadcast to [...,1,N].
Array matmul(const Array& a, const Array& b, const std::optional<Array>& bias = {},
             const std::optional<Array>& scale = {});

Array batch_matmul(const Array& lhs, const Array& rhs, bool adj_x, bool adj_y);

struct TransposeBatchMatmulParams {
  std::optional<Array> bias{};   ///< [N] or [B*N]
  std::optional<Array> scale{};  ///< [N] or [B*N]
  Shape perm_x1{0, 1, 2};
  Shape perm_x2{0, 1, 2};
  Shape perm_y{1, 0, 2};
  std::int64_t batch_split_factor = 1;
};

Array transpose_batch_matmul(const Array& x1, const Array& x2, const TransposeBatchMatmulParams& params);

}  // namespace tilewright::reference
