#include "tilewright/transpose_batch_matmul.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;
using Config = TransposeBatchMatmulConfig;

constexpr std::string_view name = "transpose_batch_matmul";

TensorDesc view_of(std::string_view operand, const TensorDesc& desc, std::string_view order_name, const Dims& order) {
  check_desc(operand, desc);
  require(desc.rank() == 3, operand, " must have rank 3, got shape ", desc.shape);
  check_permutation(order_name, order, 3);
  return desc.permuted(order);
}

bool joins_columns(const Config& config) { return config.scale || config.batch_split_factor != 1; }

/// The views of the inputs, and the output's logical shape [B,M,N].
ProductViews views_of(const Config& config) {
  ProductViews views{.a = view_of("x1", config.x1, "perm_x1", config.perm_x1),
                     .b = view_of("x2", config.x2, "perm_x2", config.perm_x2),
                     .b_axes = config.perm_x2};
  check_permutation("perm_y", config.perm_y, 3);
  require(views.a.shape[0] == views.b.shape[0], "x1 and x2 must have the same batch once permuted, got ", views.a.shape,
          " and ", views.b.shape);
  views.output = {config.output.dtype, product_shape("permuted x1", views.a, "permuted x2", views.b), {0, 0, 0}};
  const Index factor = config.batch_split_factor;
  const Index columns = views.b.shape[0] * views.b.shape[2];
  require(factor >= 1 && columns % factor == 0, "batch_split_factor must be positive and divide B*N = ", columns,
          ", got ", factor);
  require(!config.scale || factor == 1, "batch_split_factor must be 1 when there is a scale, got ", factor);
  require(!joins_columns(config) || config.perm_y == Dims{1, 0, 2},
          "perm_y should be (1, 0, 2) with a scale or a batch_split_factor, got ", config.perm_y);
  return views;
}

Dims shape_of(const Config& config, const ProductViews& views) {
  const Dims& y = views.output.shape;
  if (config.scale) return {y[1], 1, y[0] * y[2]};
  if (config.batch_split_factor > 1) return {config.batch_split_factor, y[1], y[0] * y[2] / config.batch_split_factor};
  return views.output.permuted(config.perm_y).shape;
}

std::optional<TensorDesc> per_column(std::string_view operand, const std::optional<TensorDesc>& desc, const Dims& y) {
  if (!desc) return {};
  check_desc(operand, *desc);
  if (desc->shape == Dims{y[2]}) return desc;
  require(desc->shape == Dims{y[0] * y[2]}, operand, " must have shape (N) = (", y[2], ") or (B*N) = (", y[0] * y[2],
          "), got ", desc->shape);
  const Index stride = desc->shape[0] > 1 ? desc->strides[0] : 0;
  return TensorDesc(desc->dtype, {y[0], 1, y[2]}, {y[2] * stride, 0, stride});
}

std::shared_ptr<const PlanImpl> plan(const Config& config) {
  ProductViews views = views_of(config);
  const TensorDesc& output = config.output;
  check_shape("output", output, shape_of(config, views));
  views.bias = per_column("bias", config.bias, views.output.shape);
  views.scale = per_column("scale", config.scale, views.output.shape);
  if (joins_columns(config)) {
    views.joined_columns = axis_of(output, 2);
    if (!config.scale) views.joined_columns->nest_in(level_at(output, 0));
    views.output.strides[1] = output.strides[config.scale ? 0 : 1];
  } else {
    for (int axis = 0; axis < 3; ++axis) {
      views.output.strides[static_cast<int>(config.perm_y[axis])] = output.strides[axis];
    }
  }
  return plan_product(
      name, config.isa, config.tf32,
      {{"x1", config.x1}, {"x2", config.x2}, {"bias", config.bias}, {"scale", config.scale}, {"output", output}},
      views);
}

}  // namespace

TransposeBatchMatmul::TransposeBatchMatmul(const Config& config)
    : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims TransposeBatchMatmul::output_shape(const Config& config) {
  return named(name, [&] { return shape_of(config, views_of(config)); });
}

void TransposeBatchMatmul::run(const TransposeBatchMatmulArgs& args, Workspace workspace,
                               const Threads& threads) const {
  impl().run({args.x1, args.x2, args.bias, args.scale, args.output}, workspace, threads);
}

void TransposeBatchMatmul::run(const TransposeBatchMatmulArgs& args, const Threads& threads) const {
  run_in_own_workspace(*this, args, threads);
}

}  // namespace tilewright
