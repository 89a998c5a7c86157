#include "ops/volume.h"

#include <cmath>

#include "core/check.h"
#include "core/tensor_checks.h"
#include "ops/activation.h"

namespace tilewright::detail {

void check_steps(std::string_view parameter, const Size3& values, Index least) {
  for (const Index value : values) {
    require(value >= least && value <= Index{1} << 40, parameter, " must be from ", least, " to 2^40, got ",
            dims_of(values));
  }
}

void check_format(std::string_view parameter, Format format, Format blocked) {
  require(format == Format::NCDHW || format == Format::NDHWC || format == blocked, parameter,
          " must be NCDHW, NDHWC or ", name_of(blocked), ", got ", name_of(format));
}

Dims input_shape(const TensorDesc& input, Format format, Index channels, std::string_view reason) {
  check_desc("input", input);
  check_format("input_format", format, Format::NDC1HWC0);
  const Dims& stored = input.shape;
  if (format == Format::NDC1HWC0) {
    require(stored.size() == 6, "input: NDC1HWC0 needs rank 6, got shape ", stored);
    return {stored[0], channels, stored[1], stored[3], stored[4]};
  }
  const Dims shape = named("input", [&] { return logical_shape(format, stored); });
  require(shape[1] == channels, "input must have ", channels, " channels for ", reason, ", got ", shape[1], " in ",
          name_of(format), " shape ", stored);
  return shape;
}

VolumeLayout volume_layout(std::string_view name, const StoredVolume& volume) {
  const Layout axes = layout_of(name, volume.desc, volume.format, volume.shape).axes;
  check_float(name, volume.desc);
  const auto stride = [&](std::size_t axis) { return axes[axis].extent() > 1 ? axes[axis].inner().stride : 0; };
  return {volume.desc.dtype, {stride(0), stride(2), stride(3), stride(4)}, axes[1]};
}

ConvProblem volume_problem(const StoredVolume& input, const StoredVolume& output, const Activation& activation) {
  check_format("input_format", input.format, Format::NDC1HWC0);
  check_format("output_format", output.format, Format::NDC1HWC0);
  check_activation(activation);
  ConvProblem problem{
      .input = volume_layout("input", input), .output = volume_layout("output", output), .activation = activation};
  check_writable("output", output.desc);
  for (std::size_t axis = 0; axis < sliding_axes; ++axis) {
    const int logical = axis == batch_axis ? 0 : static_cast<int>(axis) + 1;
    problem.axes[axis] = {input.shape[logical], output.shape[logical]};
  }
  return problem;
}

std::optional<ConvProblem::Bias> bias_of(const std::optional<TensorDesc>& bias, Index channels) {
  if (!bias) return {};
  check_shape("bias", *bias, {channels});
  check_float("bias", *bias);
  return ConvProblem::Bias{bias->dtype, axis_of(*bias, 0)};
}

void check_statistics(std::string_view name, const TensorDesc& statistics, const Dims& volume) {
  check_shape(name, statistics, {volume[0], volume[1], 2});
  require_type(statistics.dtype == DType::f32, name, " must be float32, got ", statistics.dtype);
}

Norm checked_norm(Norm norm, const Dims& volume) {
  const Index channels = volume[1];
  if (norm.statistics) check_statistics("the norm's statistics", *norm.statistics, volume);
  for (const auto& [name, desc] : {std::pair{"gamma", &norm.gamma}, std::pair{"beta", &norm.beta}}) {
    if (!*desc) continue;
    check_shape(name, **desc, {channels});
    check_float(name, **desc);
  }
  require(norm.groups == 0 || (norm.groups > 0 && channels % norm.groups == 0),
          "the norm's groups must be 0 or divide the ", channels, " channels, got ", norm.groups);
  require(norm.eps >= 0 && std::isfinite(norm.eps), "eps must be finite and not negative, got ", norm.eps);
  check_activation(norm.activation);
  if (norm.groups == 0) norm.groups = channels;
  return norm;
}

}  // namespace tilewright::detail
