// What the three matmul operators have in common.
#pragma once

#include <memory>
#include <optional>

#include "core/layout.h"
#include "ops/plan_impl.h"

namespace tilewright::detail {

/// int8 sums of more terms could overflow int32.
inline constexpr Index most_int8_depth = 131071;

/// A product's tensors as views [...,M,K], [...,K,N] and [...,M,N], whose batch axes broadcast.
struct ProductViews {
  TensorDesc a{};
  TensorDesc b{};
  Dims b_axes{};                     ///< the axes of b as the caller stores it, in the order of the view's
  std::optional<TensorDesc> bias{};  ///< broadcasts to [...,1,N]
  std::optional<TensorDesc> scale{};
  TensorDesc output{};
  /// If given, the batch is one axis, and this axis over b * N + n replaces the output's batch and column strides.
  std::optional<Axis> joined_columns{};
  bool strassen = false;
};

/// The axes from 0 to below `rank`.
Dims axes_in_order(int rank);

/// [...,M,N] for views of rank 2 or more. Throws, with the operands' names, if they do not fit each other.
Dims product_shape(std::string_view a_name, const TensorDesc& a, std::string_view b_name, const TensorDesc& b);

/// `parameters` are a, b, bias, scale and output as the caller will pass them. Their shapes have been checked.
std::shared_ptr<const PlanImpl> plan_product(std::string_view name, Isa isa, bool tf32,
                                             std::vector<Parameter> parameters, const ProductViews& views);

void check_scale_type(std::string_view name, const TensorDesc& desc);

}  // namespace tilewright::detail
