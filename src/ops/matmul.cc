#include "tilewright/matmul.h"

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/product.h"

namespace tilewright {
namespace {

using namespace detail;

constexpr std::string_view name = "matmul";

/// The view with one more axis, of extent 1, before axis `position`.
TensorDesc with_axis(const TensorDesc& desc, int position) {
  TensorDesc view(desc.dtype, {}, {});
  for (int axis = 0; axis <= desc.rank(); ++axis) {
    const int from = axis < position ? axis : axis - 1;
    view.shape.push_back(axis == position ? 1 : desc.shape[from]);
    view.strides.push_back(axis == position ? 0 : desc.strides[from]);
  }
  return view;
}

ProductViews input_views(const MatmulConfig& config) {
  check_desc("a", config.a);
  check_desc("b", config.b);
  require(config.a.rank() > 0 && config.b.rank() > 0, "a and b must have rank 1 or more, got shapes ", config.a.shape,
          " and ", config.b.shape);
  return {.a = config.a.rank() == 1 ? with_axis(config.a, 0) : config.a,
          .b = config.b.rank() == 1 ? with_axis(config.b, 1) : config.b,
          .b_axes = axes_in_order(config.b.rank()),
          .bias = config.bias,
          .scale = config.scale,
          .strassen = config.strassen};
}

Dims shape_of(const MatmulConfig& config, const ProductViews& views) {
  const Dims full = product_shape("a", views.a, "b", views.b);
  Dims shape(std::span(full.begin(), full.end() - 2));
  if (config.a.rank() > 1) shape.push_back(full[full.size() - 2]);
  if (config.b.rank() > 1) shape.push_back(full.back());
  return shape;
}

std::shared_ptr<const PlanImpl> plan(const MatmulConfig& config) {
  ProductViews views = input_views(config);
  check_shape("output", config.output, shape_of(config, views));
  views.output = config.output;
  if (config.b.rank() == 1) views.output = with_axis(views.output, views.output.rank());
  if (config.a.rank() == 1) views.output = with_axis(views.output, views.output.rank() - 1);
  return plan_product(
      name, config.isa, config.tf32,
      {{"a", config.a}, {"b", config.b}, {"bias", config.bias}, {"scale", config.scale}, {"output", config.output}},
      views);
}

}  // namespace

Matmul::Matmul(const MatmulConfig& config) : WeightedPlan(named(name, [&] { return plan(config); })) {}

Dims Matmul::output_shape(const MatmulConfig& config) {
  return named(name, [&] { return shape_of(config, input_views(config)); });
}

void Matmul::run(const MatmulArgs& args, Workspace workspace, const Threads& threads) const {
  impl().run({args.a, args.b, args.bias, args.scale, args.output}, workspace, threads);
}

void Matmul::run(const MatmulArgs& args, const Threads& threads) const { run_in_own_workspace(*this, args, threads); }

}  // namespace tilewright
