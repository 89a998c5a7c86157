#include "ops/product.h"

#include <utility>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "cpu/dispatch.h"
#include "cpu/matmul/algorithms.h"

namespace tilewright::detail {
namespace {

/// Axis `back` counted from the last, which is 1. A tensor broadcasts over axes that it lacks or has only one index of.
Level level_of(const TensorDesc& desc, int back) {
  const int axis = desc.rank() - back;
  return axis < 0 || desc.shape[axis] == 1 ? Level{1, 0} : Level{desc.shape[axis], desc.strides[axis]};
}

Index stride_of(const std::optional<TensorDesc>& desc, int back) { return desc ? level_of(*desc, back).stride : 0; }

void check_types(const std::vector<Parameter>& parameters, const ProductViews& views) {
  const std::string_view a_name = parameters[0].name;
  const std::string_view b_name = parameters[1].name;
  const bool integer = views.a.dtype == DType::i8 && views.b.dtype == DType::i8;
  require_type(integer || (is_float(views.a.dtype) && is_float(views.b.dtype)), a_name, " and ", b_name,
               " must both be float32, float16 or bfloat16, or both int8, got ", views.a.dtype, " and ", views.b.dtype);
  if (views.bias && integer) {
    require_type(views.bias->dtype == DType::i32, "the bias of an int8 product must be int32, got ", views.bias->dtype);
  } else if (views.bias) {
    check_float("bias", *views.bias);
  }
  if (views.scale) check_scale_type("scale", *views.scale);
  const DType output = views.output.dtype;
  require_type(is_float(output) || output == DType::i8 || (output == DType::i32 && integer && !views.scale),
               "output must be of a float type, int8, or int32 for an int8 product with no scale, got ", output);
  require(!integer || views.a.shape.back() <= most_int8_depth, "an int8 product may sum at most ", most_int8_depth,
          " terms, got ", views.a.shape.back());
}

void check_per_column(std::string_view name, const std::optional<TensorDesc>& desc, Dims shape) {
  if (!desc) return;
  check_desc(name, *desc);
  shape[shape.size() - 2] = 1;
  bool fits = desc->rank() <= shape.size();
  for (int back = 1; fits && back <= desc->rank(); ++back) {
    const Index extent = level_of(*desc, back).extent;
    fits = extent == 1 || extent == shape[shape.size() - back];
  }
  require(fits, name, " must broadcast to ", shape, ", one value per column, got ", desc->shape);
}

MatmulProblem problem_of(const ProductViews& views) {
  const Index depth = views.a.shape.back();
  const Index columns = views.output.shape.back();
  const Index rows = level_of(views.output, 2).extent;
  MatmulProblem problem;
  problem.strassen = views.strassen;
  problem.a = {views.a.dtype, {}, {rows, stride_of(views.a, 2)}, {depth, stride_of(views.a, 1)}};
  problem.b = {views.b.dtype, {}, {depth, stride_of(views.b, 2)}, {columns, stride_of(views.b, 1)}};
  problem.output = {views.output.dtype,
                    {},
                    {rows, stride_of(views.output, 2)},
                    views.joined_columns.value_or(Axis(columns, stride_of(views.output, 1)))};
  if (views.bias) problem.bias = {views.bias->dtype, {}, stride_of(views.bias, 1)};
  if (views.scale) problem.scale = {views.scale->dtype, {}, stride_of(views.scale, 1)};

  for (int back = 3; back <= views.output.rank(); ++back) {
    const Level output = level_of(views.output, back);
    const Level a{output.extent, stride_of(views.a, back)};
    const Level b = level_of(views.b, back);
    const Level bias{output.extent, stride_of(views.bias, back)};
    const Level scale{output.extent, stride_of(views.scale, back)};
    if (b.stride == 0 && bias.stride == 0 && scale.stride == 0 && !views.joined_columns) {
      // Products that share their right side are one product with more rows.
      problem.a.rows.nest_in(a);
      problem.output.rows.nest_in(output);
      continue;
    }
    problem.a.batch.nest_in(a);
    problem.b_matrix.nest_in({output.extent, b.stride == 0 ? 0 : problem.b.batch.extent()});
    problem.b_offset.nest_in({output.extent, b.stride});
    if (b.stride != 0) problem.b.batch.nest_in(b);
    if (problem.bias) problem.bias->batch.nest_in(bias);
    if (problem.scale) problem.scale->batch.nest_in(scale);
    problem.output.batch.nest_in({output.extent, views.joined_columns ? 0 : output.stride});
    problem.output_column.nest_in({output.extent, views.joined_columns ? columns : 0});
  }
  return problem;
}

/// A broadcast matrix is packed once, so a packing does not run over the axes that repeat it.
Dims packed_axes(const TensorDesc& stored, const Dims& axes) {
  Dims packed;
  for (int position = 0; position < axes.size(); ++position) {
    const bool repeats = position + 2 < axes.size() && stored.strides[static_cast<int>(axes[position])] == 0;
    if (!repeats) packed.push_back(axes[position]);
  }
  return packed;
}

}  // namespace

Dims axes_in_order(int rank) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

void check_scale_type(std::string_view name, const TensorDesc& desc) {
  require_type(is_float(desc.dtype) || desc.dtype == DType::i64 || desc.dtype == DType::u64, name,
               " must be of a float type, or scale words as int64 or uint64, got ", desc.dtype);
}

Dims product_shape(std::string_view a_name, const TensorDesc& a, std::string_view b_name, const TensorDesc& b) {
  require(a.shape.back() == b.shape[b.rank() - 2], "the columns of ", a_name, " must match the rows of ", b_name,
          ", got ", a.shape, " times ", b.shape);
  Dims shape;
  for (int back = std::max(a.rank(), b.rank()); back > 2; --back) {
    const Index left = level_of(a, back).extent;
    const Index right = level_of(b, back).extent;
    require(left == right || left == 1 || right == 1, "the batch axes of ", a_name, " and ", b_name,
            " must be equal or 1, got ", a.shape, " times ", b.shape);
    shape.push_back(left == 1 ? right : left);
  }
  shape.push_back(a.shape[a.rank() - 2]);
  shape.push_back(b.shape.back());
  return shape;
}

std::shared_ptr<const PlanImpl> plan_product(std::string_view name, Isa isa, bool tf32,
                                             std::vector<Parameter> parameters, const ProductViews& views) {
  const Kernels& kernels = kernels_for(isa);
  check_per_column("bias", views.bias, views.output.shape);
  check_per_column("scale", views.scale, views.output.shape);
  check_types(parameters, views);
  check_writable("output", *parameters.back().desc);
  if (views.scale) parameters[3].role = Parameter::scale;
  const TensorDesc stored = *parameters[1].desc;
  parameters[1] = weight_parameter(parameters[1].name, stored, packed_axes(stored, views.b_axes));
  parameters.back().role = Parameter::output;
  auto routine = device_of(parameters) == Device::cuda ? gpu::plan_matmul(problem_of(views), tf32)
                                                       : plan_matmul(problem_of(views), kernels);
  return std::make_shared<PlanImpl>(name, kernels.isa, std::move(parameters), std::move(routine));
}

}  // namespace tilewright::detail
