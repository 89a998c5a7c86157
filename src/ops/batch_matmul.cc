#include "tilewright/batch_matmul.h"

#include <utility>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "batch_matmul";

TensorDesc view_of(std::string_view operand, TensorDesc desc, bool adjoint) {
  check_desc(operand, desc);
  const int rank = desc.rank();
  require(rank >= 2, operand, " must have rank 2 or more, got shape ", desc.shape);
  if (adjoint) {
    std::swap(desc.shape[rank - 2], desc.shape[rank - 1]);
    std::swap(desc.strides[rank - 2], desc.strides[rank - 1]);
  }
  return desc;
}

ProductViews views_of(const BatchMatmulConfig& config) {
  return {.a = view_of("lhs", config.lhs, config.adj_x),
          .b = view_of("rhs", config.rhs, config.adj_y),
          .output = config.output};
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
