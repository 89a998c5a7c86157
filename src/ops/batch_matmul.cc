#include "tilewright/batch_matmul.h"

#include <utility>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "batch_matmul";

Dims axes_of(std::string_view operand, const TensorDesc& desc, bool adjoint) {
  check_desc(operand, desc);
  const int rank = desc.rank();
  require(rank >= 2, operand, " must have rank 2 or more, got shape ", desc.shape);
  Dims axes = axes_in_order(rank);
  if (adjoint) std::swap(axes[rank - 2], axes[rank - 1]);
  return axes;
}

ProductViews views_of(const BatchMatmulConfig& config) {
  const Dims a_axes = axes_of("lhs", config.lhs, config.adj_x);
  const Dims b_axes = axes_of("rhs", config.rhs, config.adj_y);
  return {
      .a = config.lhs.permuted(a_axes), .b = config.rhs.permuted(b_axes), .b_axes = b_axes, .output = config.output};
}

Dims shape_of(const BatchMatmulConfig& config, const ProductViews& views) {
  return product_shape(config.adj_x ? "transposed lhs" : "lhs", views.a, config.adj_y ? "transposed rhs" : "rhs",
                       views.b);
}

std::shared_ptr<const PlanImpl> plan(const BatchMatmulConfig& config) {
  const ProductViews views = views_of(config);
  check_shape("output", config.output, shape_of(config, views));
  return plan_product(name, config.isa, config.tf32,
                      {{"lhs", config.lhs}, {"rhs", config.rhs}, no_parameter, no_parameter, {"output", config.output}},
                      views);
}

}  // namespace

BatchMatmul::BatchMatmul(const BatchMatmulConfig& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims BatchMatmul::output_shape(const BatchMatmulConfig& config) {
  return named(name, [&] { return shape_of(config, views_of(config)); });
}

void BatchMatmul::run(const BatchMatmulArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.lhs, args.rhs, no_argument, no_argument, args.output}, workspace, threads);
}

void BatchMatmul::run(const BatchMatmulArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
