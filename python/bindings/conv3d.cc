#include "tilewright/conv3d.h"

#include <array>

#include "activation.h"
#include "volume.h"

namespace tilewright::python {
namespace {

/// The kernel's extents; ones if the weight is malformed, which the plan then reports.
Size3 kernel_of(const Conv3dConfig& config) {
  const Dims& shape = config.weight_shape ? *config.weight_shape : config.weight.shape;
  if (shape.size() != volume_rank) return 1;
  const int first = !config.weight_shape && config.weight_format == Format::NDHWC ? 1 : 2;
  return {shape[first], shape[first + 1], shape[first + 2]};
}

/// `config` has its weight, stride and dilation.
Padding3 read_padding(Call& call, nb::handle value, const Conv3dConfig& config) {
  const Argument argument = call.argument("padding", value);
  const nb::tuple axes = call.items(value);
  if (nb::isinstance<nb::str>(value)) {
    const std::string_view name = call.text("padding", value);
    if (name == "valid") return 0;
    if (name != "same") argument.fail("must be 'same', 'valid' or numbers, got '" + std::string(name) + "'");
    if (config.stride != Size3(1, 1, 1)) argument.fail("'same' needs a stride of 1");
    return Padding3::same(kernel_of(config), config.dilation);
  }
  if (axes.size() != 3) {
    const Size3 both = read_size3(call, "padding", value);
    return {both, both};
  }
  Padding3 padding;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const Dims pair = call.per_axis("padding", axes[axis], 2);
    padding.before[axis] = pair[0];
    padding.after[axis] = pair[1];
  }
  return padding;
}

/// A tilewright.Norm is a named tuple.
std::optional<NormInput> read_input_norm(Call& call, Volumes& volumes, nb::handle value) {
  if (!call.given(value)) return {};
  constexpr std::array names{"input_norm.num_groups", "input_norm.weight",     "input_norm.bias",
                             "input_norm.eps",        "input_norm.statistics", "input_norm.activation"};
  if (!nb::isinstance<nb::tuple>(value) || nb::len(value) != names.size()) {
    call.argument("input_norm", value).fail_type("a tilewright.Norm");
  }
  const auto fields = nb::borrow<nb::tuple>(value);
  const auto field = [&](std::size_t position) { return call.argument(names[position], fields[position]); };
  return read_norm(call, volumes, {field(0), field(1), field(2), field(3), field(4), field(5)});
}

nb::object conv3d(nb::handle x, nb::handle weight, nb::handle bias, nb::handle stride, nb::handle padding,
                  nb::handle dilation, nb::handle groups, nb::handle input_norm, nb::handle residual,
                  nb::handle activation, nb::handle statistics, nb::handle layout, nb::handle out_layout,
                  nb::handle algorithm, nb::handle weight_layout, nb::handle weight_shape, nb::handle c0,
                  nb::handle out_dtype, nb::handle out) {
  Call call("conv3d");
  Volumes volumes(call, x, layout, out_layout, c0);
  const ConstTensor filters = call.input("weight", weight);
  const OptionalInput added = call.optional_input("bias", bias);
  const OptionalInput skipped = volumes.optional_input("residual", residual);
  Conv3dConfig config{.input = volumes.input().desc(),
                      .weight = filters.desc(),
                      .bias = added.desc,
                      .stride = read_size3(call, "stride", stride),
                      .dilation = read_size3(call, "dilation", dilation),
                      .groups = call.integer("groups", groups),
                      .input_format = volumes.input_format(),
                      .weight_format = call.format("weight_layout", weight_layout),
                      .output_format = volumes.output_format(),
                      .weight_shape = call.optional_dims("weight_shape", weight_shape),
                      .algorithm = read_algorithm(call, algorithm),
                      .residual = skipped.desc,
                      .activation = read_activation(call, "activation", activation)};
  if (config.weight_format == Format::FRACTAL_Z_3D && !config.weight_shape) {
    call.argument("weight_shape", weight_shape).fail("(the logical one) is needed for FRACTAL_Z_3D");
  }
  config.padding = read_padding(call, padding, config);
  Conv3dArgs args{.input = volumes.input(), .bias = added.tensor, .residual = skipped.tensor};
  if (const std::optional<NormInput> norm = read_input_norm(call, volumes, input_norm)) {
    config.input_norm = norm->norm;
    args.input_norm = norm->args;
  }

  const Dims shape = Conv3d::output_shape(config);
  const BatchedOutput y = volumes.output(shape, out, out_dtype);
  const std::optional<BatchedOutput> moments = volumes.statistics(shape, statistics);
  args.output = y.tensor;
  config.output = y.tensor.desc();
  if (moments) {
    args.statistics = moments->tensor;
    config.statistics = moments->tensor.desc();
  }

  config.tf32 = call.tf32();
  const auto plan = call.plan<Conv3d>(config);
  args.weight = call.weight(plan, weight, filters);
  call.run(plan, args);
  if (!moments) return call.result(y.output);
  return nb::make_tuple(call.result(y.output), call.result(moments->output));
}

const Definition definition([](nb::module_& module) {
  module.def("conv3d", conv3d, "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
             "dilation"_a = 1, "groups"_a = 1, nb::kw_only(), "input_norm"_a = nb::none(), "residual"_a = nb::none(),
             "activation"_a = nb::none(), "statistics"_a.none() = false, "layout"_a = "NCDHW",
             "out_layout"_a = nb::none(), "algorithm"_a = "auto", "weight_layout"_a = "NCDHW",
             "weight_shape"_a = nb::none(), "c0"_a = nb::none(), "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "3-D convolution, with the argument meanings of torch.nn.functional.conv3d, and the layers around it:\n\n"
             "    activation(convolution(input_norm(x)) + bias + residual)\n\n"
             "With `statistics` (True, or an array to fill) it returns a pair: the result, and the mean and variance\n"
             "of each of its channels, for a Norm or group_norm. `out` may be `residual`.\n\n"
             "`padding` may also be three (before, after) pairs. `layout` and `out_layout` are NCDHW, NDHWC or\n"
             "NDC1HWC0. `weight_layout` is NCDHW, NDHWC or FRACTAL_Z_3D; the last needs the logical `weight_shape`.");
});

}  // namespace
}  // namespace tilewright::python
