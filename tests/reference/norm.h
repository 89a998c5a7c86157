// Norms. GroupNorm comes in its steps. Statistics are [N,groups,2]: each group's mean and biased variance.
#pragma once

#include <cstdint>
#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// Of x, which is [N,C,...].
Array statistics(const Array& x, std::int64_t groups);

/// Of larger groups, from those of equally large parts.
Array pool_statistics(const Array& parts, std::int64_t groups);

/// (x - mean) / sqrt(variance + eps) * gamma + beta, where gamma and beta are [C].
Array normalize(const Array& x, const Array& statistics, double eps, const std::optional<Array>& gamma = {},
                const std::optional<Array>& beta = {});

/// LayerNorm over one axis, or RMS norm.
Array normalize_along(const Array& x, int axis, bool rms, double eps, const std::optional<Array>& gamma = {},
                      const std::optional<Array>& beta = {});

Array softmax(const Array& x, int axis);

}  // namespace tilewright::reference
