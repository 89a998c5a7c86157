#include "tilewright/conv3d.h"

#include <cstdlib>

#include "blocked.h"
#include "call.h"

namespace tilewright::python {
namespace {

constexpr int volume_rank = 5;

Size3 read_size(Call& call, const char* name, nb::handle value) {
  const Dims values = call.per_axis(name, value, 3);
  return {values[0], values[1], values[2]};
}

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
    const Size3 both = read_size(call, "padding", value);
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

ConvAlgorithm read_algorithm(Call& call, nb::handle value) {
  const std::string_view name = call.text("algorithm", value);
  if (name == "auto") return ConvAlgorithm::automatic;
  if (name == "direct") return ConvAlgorithm::direct;
  call.argument("algorithm", value).fail("must be 'auto' or 'direct', got '" + std::string(name) + "'");
}

TensorDesc with_batch(const TensorDesc& item) {
  TensorDesc batch(item.dtype, {1}, {0});
  for (int axis = 0; axis < item.rank(); ++axis) {
    batch.shape.push_back(item.shape[axis]);
    batch.strides.push_back(item.strides[axis]);
  }
  return batch;
}

TensorDesc without_batch(const TensorDesc& batch) {
  const auto rest = [](const Dims& dims) { return Dims(std::span(dims.begin() + 1, dims.end())); };
  return {batch.dtype, rest(batch.shape), rest(batch.strides)};
}

/// Whether the channels of an [N,C,D,H,W] tensor lie closer together than its voxels. As in PyTorch, the stride of a
/// single channel counts too.
bool has_channels_last(const TensorDesc& desc) {
  const std::int64_t channel_stride = std::abs(desc.strides[1]);
  bool several_voxels = false;
  for (int axis = 2; axis < volume_rank; ++axis) {
    if (desc.shape[axis] == 1) continue;
    if (std::abs(desc.strides[axis]) < channel_stride) return false;
    several_voxels = true;
  }
  return several_voxels && channel_stride != 0;
}

TensorDesc new_output(const Conv3dConfig& config, std::optional<std::int64_t> c0, bool follow_input) {
  const Dims logical = Conv3d::output_shape(config);
  const DType dtype = config.input.dtype;
  if (follow_input && config.input_format == Format::NCDHW && has_channels_last(config.input)) {
    return TensorDesc(dtype, stored_shape(Format::NDHWC, logical)).permuted({0, 4, 1, 2, 3});
  }
  const std::int64_t usual_c0 = is_blocked(config.input_format) ? config.input.shape.back() : default_c0(dtype);
  return {dtype, stored_shape(config.output_format, logical, c0.value_or(usual_c0))};
}

nb::object conv3d(nb::handle x, nb::handle weight, nb::handle bias, nb::handle stride, nb::handle padding,
                  nb::handle dilation, nb::handle groups, nb::handle layout, nb::handle out_layout,
                  nb::handle algorithm, nb::handle weight_layout, nb::handle weight_shape, nb::handle c0,
                  nb::handle out_dtype, nb::handle out) {
  Call call("conv3d");
  const ConstTensor input = call.input("x", x);
  const ConstTensor filters = call.input("weight", weight);
  const OptionalInput added = call.optional_input("bias", bias);
  Conv3dConfig config{.input = input.desc(),
                      .weight = filters.desc(),
                      .bias = added.desc,
                      .stride = read_size(call, "stride", stride),
                      .dilation = read_size(call, "dilation", dilation),
                      .groups = call.integer("groups", groups),
                      .input_format = call.format("layout", layout),
                      .weight_format = call.format("weight_layout", weight_layout),
                      .output_format = call.format("out_layout", out_layout.is_none() ? layout : out_layout),
                      .weight_shape = call.optional_dims("weight_shape", weight_shape),
                      .algorithm = read_algorithm(call, algorithm)};
  if (config.weight_format == Format::FRACTAL_Z_3D && !config.weight_shape) {
    call.argument("weight_shape", weight_shape).fail("(the logical one) is needed for FRACTAL_Z_3D");
  }
  config.padding = read_padding(call, padding, config);
  const bool unbatched = !is_blocked(config.input_format) && config.input.rank() == volume_rank - 1;
  if (unbatched) config.input = with_batch(config.input);

  const std::optional<std::int64_t> block = call.optional_integer("c0", c0);
  const TensorDesc fresh = new_output(config, block, out_layout.is_none());
  const Output output = call.output(out, unbatched ? without_batch(fresh) : fresh, out_dtype);
  config.output = unbatched ? with_batch(output.desc()) : output.desc();
  if (is_blocked(config.output_format)) check_c0(call, block, "out", output.desc());

  const auto plan = call.plan<Conv3d>(config);
  call.run(plan, Conv3dArgs{.input = {input.data(), config.input},
                            .weight = call.weight(plan, weight, filters),
                            .bias = added.tensor,
                            .output = {output.tensor.data(), config.output}});
  return call.result(output);
}

const Definition definition([](nb::module_& module) {
  module.def("conv3d", conv3d, "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
             "dilation"_a = 1, "groups"_a = 1, nb::kw_only(), "layout"_a = "NCDHW", "out_layout"_a = nb::none(),
             "algorithm"_a = "auto", "weight_layout"_a = "NCDHW", "weight_shape"_a = nb::none(), "c0"_a = nb::none(),
             "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "3-D convolution, with the argument meanings of torch.nn.functional.conv3d.\n\n"
             "`padding` may also be three (before, after) pairs. `layout` and `out_layout` are NCDHW, NDHWC or\n"
             "NDC1HWC0. `weight_layout` is NCDHW, NDHWC or FRACTAL_Z_3D; the last needs the logical `weight_shape`.");
});

}  // namespace
}  // namespace tilewright::python
