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

void check_padding(PadMode mode, Index before, Index after, Index extent) {
  require(mode <= PadMode::circular, "unknown padding mode ", static_cast<int>(mode));
  if (mode == PadMode::constant || (before == 0 && after == 0)) return;
  const Index most = mode == PadMode::reflect ? extent - 1 : (mode == PadMode::circular ? extent : max_elements);
  require(extent > 0 && std::min(before, after) >= 0 && std::max(before, after) <= most, name_of(mode),
          " padding of an extent of ", extent, " must be from 0 to ", extent > 0 ? most : 0, ", got ", before, " and ",
          after);
}

void check_spatial(std::string_view name, const TensorDesc& desc) {
  check_desc(name, desc);
  require(desc.rank() >= 3 && desc.rank() <= 5, name, " must be [N,C] and one to three spatial axes, got shape ",
          desc.shape);
}

TensorDesc as_volume(const TensorDesc& desc) {
  TensorDesc volume(desc.dtype, {1, 1, 1, 1, 1}, {0, 0, 0, 0, 0});
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int place = axis < 2 ? axis : axis + 5 - desc.rank();
    volume.shape[place] = desc.shape[axis];
    volume.strides[place] = desc.strides[axis];
  }
  return volume.on(desc.device);
}

Size3 per_axis(std::string_view parameter, const Sizes& values, int axes, Index neutral) {
  require(values.size() == 1 || values.size() == axes, parameter, " must have 1 or ", axes, " values, got ", values);
  Size3 all = neutral;
  for (int axis = 0; axis < axes; ++axis) all.end()[axis - axes] = values[values.size() == 1 ? 0 : axis];
  return all;
}

Dims with_rank(const Dims& volume, int rank) {
  Dims shape{volume[0], volume[1]};
  for (int axis = 7 - rank; axis < 5; ++axis) shape.push_back(volume[axis]);
  return shape;
}

Dims input_shape(const TensorDesc& input, Format format, Index channels, const std::function<std::string()>& reason) {
  check_desc("input", input);
  check_format("input_format", format, Format::NDC1HWC0);
  const Dims& stored = input.shape;
  if (format == Format::NDC1HWC0) {
    require(stored.size() == 6, "input: NDC1HWC0 needs rank 6, got shape ", stored);
    return {stored[0], channels, stored[1], stored[3], stored[4]};
  }
  const Dims shape = named("input", [&] { return logical_shape(format, stored); });
  if (shape[1] != channels) {
    fail("input must have ", channels, " channels for ", reason(), ", got ", shape[1], " in ", name_of(format),
         " shape ", stored);
  }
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

void check_affine(const std::optional<TensorDesc>& gamma, const std::optional<TensorDesc>& beta, double eps,
                  Index channels) {
  for (const auto& [name, desc] : {std::pair{"gamma", &gamma}, std::pair{"beta", &beta}}) {
    if (!*desc) continue;
    check_shape(name, **desc, {channels});
    check_float(name, **desc);
  }
  require(eps >= 0 && std::isfinite(eps), "eps must be finite and not negative, got ", eps);
}

Norm checked_norm(Norm norm, const Dims& volume) {
  const Index channels = volume[1];
  if (norm.statistics) check_statistics("the norm's statistics", *norm.statistics, volume);
  check_affine(norm.gamma, norm.beta, norm.eps, channels);
  require(norm.groups == 0 || (norm.groups > 0 && channels % norm.groups == 0),
          "the norm's groups must be 0 or divide the ", channels, " channels, got ", norm.groups);
  check_activation(norm.activation);
  if (norm.groups == 0) norm.groups = channels;
  return norm;
}

}  // namespace tilewright::detail
