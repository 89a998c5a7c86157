#include "support/problems/conv3d.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>

#include "support/differential.h"

namespace tilewright::test {
namespace {

using std::int64_t;

void note_params(Problem& problem, const Conv3dSpec& spec) {
  problem.note("shape", spec.input);
  problem.note("weight_shape", spec.weight);
  problem.note("stride", to_shape(spec.params.stride));
  problem.note("before", to_shape(spec.params.pad_before));
  problem.note("after", to_shape(spec.params.pad_after));
  problem.note("dilation", to_shape(spec.params.dilation));
  problem.note("groups", {spec.params.groups});
  problem.note("activation=" + describe(spec.activation));
  if (spec.algorithm == ConvAlgorithm::direct) problem.note("direct");
  if (spec.algorithm == ConvAlgorithm::winograd) problem.note("winograd");
  if (spec.packing_share > 0) problem.note("small weight");
}

/// Draws the padding, and input extents that give up to `most_outputs` on each axis.
Conv3dSpec draw_extents(Random& random, const Shape& weight, reference::Conv3dParams params,
                        const Triple& most_outputs) {
  Shape input{random.pick({1, 1, 2}), params.groups * weight[1]};
  for (int axis = 0; axis < 3; ++axis) {
    params.pad_before[axis] = random.pick({0, 0, 1, 1, 2, 4});
    params.pad_after[axis] = random.one_in(2) ? params.pad_before[axis] : random.pick({0, 1, 2, 5});
    const int64_t outputs = random.extent(most_outputs[axis]);
    const int64_t padded = (outputs - 1) * params.stride[axis] + (weight[2 + axis] - 1) * params.dilation[axis] +
                           random.integer(1, params.stride[axis]);
    input.push_back(std::max<int64_t>(1, padded - params.pad_before[axis] - params.pad_after[axis]));
  }
  return draw_conv3d_spec(random, input, weight, params);
}

/// Draws the kernel, stride and dilation too.
Conv3dSpec draw_window(Random& random, int64_t groups, int64_t group_outputs, int64_t group_inputs,
                       const Triple& most_outputs) {
  reference::Conv3dParams params{.groups = groups};
  Shape weight{groups * group_outputs, group_inputs};
  for (int axis = 0; axis < 3; ++axis) {
    weight.push_back(random.pick({1, 1, 2, 3, 3, axis == 2 ? 5 : 2}));
    params.stride[axis] = random.pick({1, 1, 1, 2, 3});
    params.dilation[axis] = random.pick({1, 1, 1, 2, 3});
  }
  return draw_extents(random, weight, params, most_outputs);
}

Conv3dConfig parameters_of(const Conv3dSpec& spec) {
  return {.stride = to_size3(spec.params.stride),
          .padding = {to_size3(spec.params.pad_before), to_size3(spec.params.pad_after)},
          .dilation = to_size3(spec.params.dilation),
          .groups = spec.params.groups,
          .input_format = spec.input_format,
          .weight_format = spec.weight_format,
          .output_format = spec.output_format,
          .algorithm = spec.algorithm,
          .packing_share = spec.packing_share,
          .packs_for_size = spec.packs_for_size};
}

}  // namespace

Conv3dSpec draw_conv3d_spec(Random& random, const Shape& input, const Shape& weight,
                            const reference::Conv3dParams& params) {
  Conv3dSpec spec{input,
                  weight,
                  params,
                  draw_volume_format(random),
                  random.pick({Format::NCDHW, Format::NDHWC, Format::FRACTAL_Z_3D}),
                  draw_volume_format(random),
                  random.pick({Data::small_integers, Data::reals})};
  if (random.one_in(2)) spec.output_format = spec.input_format;
  if (spec.data == Data::small_integers || random.one_in(3)) spec.algorithm = ConvAlgorithm::direct;
  return spec;
}

Conv3dSpec draw_small_conv3d(Random& random) {
  const int64_t groups = random.pick({1, 1, 1, 1, 2, 3, 7, 18});
  const int64_t most_channels = groups == 1 ? 36 : 40 / groups;
  const int64_t outputs = random.extent(most_channels);
  return draw_window(random, groups, outputs, random.extent(most_channels), {4, 4, 18});
}

Conv3dSpec draw_few_output_conv3d(Random& random) {
  const int64_t groups = random.pick({1, 1, 2});
  const int64_t outputs = random.extent(150);
  Conv3dSpec spec = draw_window(random, groups, outputs, random.extent(80), {1, 2, 2});
  spec.input[0] = 1;
  spec.dtype = DType::f16;
  spec.algorithm = ConvAlgorithm::direct;
  spec.packs_for_size = true;
  return spec;
}

Conv3dSpec draw_large_conv3d(Random& random) {
  const auto around = [&](int64_t size) { return random.integer(size, size + size / 4); };
  const auto layer = [&](const Shape& input, Shape weight, int64_t stride = 1, int64_t groups = 1) {
    const Triple padding{weight[1] / 2, weight[2] / 2, weight[3] / 2};
    weight.insert(weight.begin() + 1, input[1] / groups);
    return draw_conv3d_spec(random, input, weight, {{stride, stride, stride}, padding, padding, {1, 1, 1}, groups});
  };
  switch (random.integer(0, 6)) {
    case 0:
      return layer({1, around(130), 2, 5, around(7)}, {around(130), 3, 3, 3});
    case 1:
      return layer({2, 32, 5, around(10), around(14)}, {32, 3, 3, 3});
    case 2:
      return layer({1, around(12), 2, around(40), around(110)}, {around(16), 1, 3, 3});
    case 3:
      return layer({1, around(1030), 2, 5, around(10)}, {around(260), 1, 1, 1});
    case 4:
      return layer({1, 3, 8, around(30), around(40)}, {around(24), 3, 7, 7}, 2);
    case 5:
      return layer({1, 130, 4, around(10), around(20)}, {130, 3, 3, 3}, 1, 130);
    default:
      return layer({1, around(4), 2, 2, around(2100)}, {around(4), 3, 3, 3});
  }
}

Conv3dSpec draw_depthwise_conv3d(Random& random) {
  return draw_window(random, std::max<int64_t>(2, random.extent(50)), 1, 1, {6, 6, 18});
}

Conv3dSpec draw_few_channel_conv3d(Random& random) {
  const int64_t groups = random.pick({1, 1, 1, 2}), outputs = random.extent(36);
  Conv3dSpec spec = draw_window(random, groups, outputs, random.integer(1, 4), {3, 5, 36});
  if (random.one_in(2)) spec.input_format = Format::NCDHW;
  return spec;
}

Conv3dSpec draw_planar_conv3d(Random& random) {
  const bool depthwise = random.one_in(4), pointwise = !depthwise && random.one_in(3);
  reference::Conv3dParams params{.groups = depthwise ? random.integer(1, 5) : random.pick({1, 1, 1, 2})};
  Shape weight{params.groups, 1};
  if (!depthwise) weight = {params.groups * random.extent(20), random.extent(pointwise ? 70 : 6)};
  for (int axis = 0; axis < 3; ++axis) {
    weight.push_back(pointwise ? 1 : random.pick({1, 2, 3, 3, axis == 2 ? 7 : 3}));
    params.dilation[axis] = random.pick({1, 1, 1, 2});
  }
  Conv3dSpec spec = draw_extents(random, weight, params, {3, 7, 50});
  if (pointwise && !random.one_in(4)) spec.params.pad_before = spec.params.pad_after = {};
  spec.input_format = spec.output_format = Format::NCDHW;
  spec.dense = !random.one_in(4);
  return spec;
}

Conv3dSpec draw_winograd_conv3d(Random& random) {
  reference::Conv3dParams params{.groups = random.pick({1, 1, 1, 2, 3, 7})};
  const int64_t most_channels = 36 / params.groups;
  Shape weight{params.groups * random.extent(most_channels), random.extent(most_channels), 3, 3, 3};
  if (random.one_in(2)) {
    weight[2] = random.one_in(3) ? 1 : random.integer(1, 8);
    params.stride[0] = random.pick({1, 2, 3});
    params.dilation[0] = random.pick({1, 1, 2, 3});
  }
  Triple most_outputs{9, 6, 12};
  if (random.one_in(2)) {
    // Any small window, with fewer channels to pay for its taps.
    weight[0] = params.groups * random.extent(most_channels / 2);
    weight[1] = random.extent(most_channels / 3);
    for (int axis = 0; axis < 3; ++axis) {
      weight[2 + axis] = random.pick<int64_t>({3, 3, 5, random.integer(1, 8)});
      params.stride[axis] = random.pick({1, 1, 2, 2, 3, 4});
      params.dilation[axis] = random.pick({1, 1, 1, 2, 3, 4});
    }
    most_outputs[random.integer(0, 2)] = 20;
  }
  Conv3dSpec spec = draw_extents(random, weight, params, most_outputs);
  spec.data = Data::reals;
  spec.algorithm = ConvAlgorithm::winograd;
  spec.packing_share = random.pick({0, 1});  // 1 favours a weight that is transformed as it is used
  return spec;
}

Conv3dSpec draw_fusions(Random& random, Conv3dSpec spec) {
  spec.residual = random.pick({Residual::none, Residual::separate, Residual::in_place});
  spec.activation = draw_activation(random);
  spec.statistics = random.one_in(2);
  if (random.one_in(2)) spec.input_norm = draw_norm_spec(random, spec.input[1]);
  return spec;
}

Conv3dConfig dense_config(const Conv3dSpec& spec, Isa isa) {
  const auto desc = [&](Format format, const Shape& shape, int64_t groups = 1) {
    return TensorDesc(spec.dtype.value_or(DType::f32), to_dims(reference::stored_shape({format, 16, groups}, shape)));
  };
  Conv3dConfig config = parameters_of(spec);
  config.isa = isa;
  config.input = desc(spec.input_format, spec.input);
  config.weight = desc(spec.weight_format, spec.weight, spec.params.groups);
  config.weight_shape = to_dims(spec.weight);
  config.output = desc(spec.output_format, to_shape(Conv3d::output_shape(config)));
  return config;
}

Expected expected_convolution(const Convolve& convolve, const Expected& x, const Array& w,
                              const std::optional<Array>& bias, const Summation& summation) {
  const Array values = convolve(x.values, w, bias);
  const bool direct = summation.algorithm == ConvAlgorithm::direct;
  if (direct && summation.small_integers) return Expected::exactly(values);
  // An algorithm that transforms its operands magnifies errors, and mixes those of neighbouring outputs.
  const int64_t roundings = summation.terms + (direct ? 3 : 1000);
  Array sizes = absolute(x.values);
  for (int64_t i = 0; i < sizes.size(); ++i) sizes[i] += x.slack[i] * 0x1p24 / static_cast<double>(roundings);
  Expected expected = Expected::summed(
      values, convolve(sizes, absolute(w), bias ? absolute(*bias) : std::optional<Array>()), roundings);
  expected.well_conditioned &= x.well_conditioned;
  if (direct) return expected;
  double largest = 0;
  for (const double slack : expected.slack.values) largest = std::fmax(largest, slack);
  expected.slack = Array(values.shape, largest);
  return expected;
}

Conv3dProblem conv3d_problem(Random& random, const Conv3dSpec& spec) {
  Problem problem(random, "conv3d");
  note_params(problem, spec);
  if (spec.dense) problem.use_dense_tensors();
  TensorDraws draws(random, problem, spec.dtype);
  VolumeOutput output(draws, spec.output_format);
  const Operand x = draws.add("input", spec.input_format, spec.input, spec.data);
  // PyTorch's back ends differ on whether a NaN in the weight times the padding's zero is NaN.
  const Operand w = draws.add("weight", spec.weight_format, spec.weight, finite(spec.data), spec.params.groups);
  const Operand bias = draws.add_optional("bias", spec.weight[0], finite(spec.data));
  Conv3dConfig config = parameters_of(spec);
  config.input = *x.desc;
  config.weight = *w.desc;
  config.bias = bias.desc;
  config.activation = spec.activation;
  if (spec.weight_format == Format::FRACTAL_Z_3D || random.one_in(4)) config.weight_shape = to_dims(spec.weight);

  Expected input = Expected::exactly(*x.values);
  if (spec.input_norm) {
    const AddedNorm added = add_norm(draws, *spec.input_norm, *x.values);
    config.input_norm = added.norm;
    input = added.values.activated(added.norm.activation);
    // A CPU with a bfloat16 multiply rounds the norm's results for it, as the norm by itself would.
    if (x.desc->dtype == DType::bf16 && w.desc->dtype == DType::bf16 && output.dtype() == DType::bf16) {
      for (int64_t i = 0; i < input.values.size(); ++i)
        input.slack[i] += 0x1p-8 * (std::abs(input.values[i]) + input.slack[i]);
    }
  } else {
    for (const char* name : {"norm_statistics", "gamma", "beta"}) problem.add_input(name, DType::f32, {});
  }
  const Convolve convolve = [&](const Array& volume, const Array& weight, const std::optional<Array>& addend) {
    return reference::conv3d(volume, weight, addend, spec.params);
  };
  const Expected sums = expected_convolution(
      convolve, input, *w.values, bias.values,
      {spec.data == Data::small_integers && !spec.input_norm, spec.algorithm, w.values->size() / spec.weight[0]});
  const Shape& shape = sums.values.shape;
  const Operand residual = output.add_residual(spec.residual, shape, spec.data, spec.residual_type);
  const Expected result = sums.plus(residual.values).activated(spec.activation);

  // The statistics are those of the output as it was stored, and that has a judge of its own.
  const auto written = std::make_shared<const TestTensor*>();
  if (spec.statistics) {
    const auto judge = [written, storage = output.storage(), shape](const TestTensor& statistics) {
      return Expected::channel_statistics(reference::unpack(storage, (*written)->read(), shape))(statistics);
    };
    config.statistics = problem.add_output("statistics", DType::f32, {shape[0], shape[1], 2}, judge);
  } else {
    problem.add_input("statistics", DType::f32, {});
  }
  const Expected stored = output.stored(result);
  config.output = output.add(stored);
  *written = &problem.outputs().back().tensor;
  config.residual = spec.residual == Residual::in_place ? config.output : residual.desc;
  problem.set_operator<Conv3d>(config, conv3d_args, 1);
  return {std::move(problem), config, output.storage(), shape, stored};
}

Conv3dArgs conv3d_args(const Call& call) {
  return {.input = call[0],
          .weight = call.weight(1),
          .bias = call[2],
          .output = call[8],
          .residual = call[6],
          .statistics = call[7],
          .input_norm = {call[3], call[4], call[5]}};
}

void check_conv3d(int cases, const std::function<Conv3dSpec(Random&)>& draw) {
  check_problems(cases, [&](Random& random) { return conv3d_problem(random, draw(random)).problem; });
}

}  // namespace tilewright::test
