#include "support/problems/conv_transpose3d.h"

#include <algorithm>

#include "support/problems/conv3d.h"
#include "tilewright/conv_transpose3d.h"

namespace tilewright::test {
namespace {

using std::int64_t;

void note_params(Problem& problem, const ConvTranspose3dSpec& spec) {
  problem.note("shape", spec.input);
  problem.note("stride", to_shape(spec.params.stride));
  problem.note("padding", to_shape(spec.params.padding));
  problem.note("output_padding", to_shape(spec.params.output_padding));
  problem.note("dilation", to_shape(spec.params.dilation));
  problem.note("groups", {spec.params.groups});
  problem.note("activation=" + describe(spec.activation));
  if (spec.algorithm == ConvAlgorithm::direct) problem.note("direct");
}

ConvTranspose3dArgs args_of(const Call& call) { return {call[0], call.weight(1), call[2], call[3]}; }

}  // namespace

ConvTranspose3dSpec draw_conv_transpose3d_spec(Random& random, const Shape& input, const Shape& weight,
                                               const reference::ConvTranspose3dParams& params) {
  ConvTranspose3dSpec spec{input,
                           weight,
                           params,
                           draw_volume_format(random),
                           draw_volume_format(random),
                           random.pick({Data::small_integers, Data::reals})};
  if (random.one_in(2)) spec.output_format = spec.input_format;
  if (spec.data == Data::small_integers || random.one_in(3)) spec.algorithm = ConvAlgorithm::direct;
  if (random.one_in(2)) spec.activation = draw_activation(random);
  return spec;
}

ConvTranspose3dSpec draw_small_conv_transpose3d(Random& random) {
  reference::ConvTranspose3dParams params;
  params.groups = random.pick({1, 1, 1, 1, 2, 3, 18});
  const int64_t most_channels = 35 / params.groups;
  Shape weight{params.groups * random.extent(most_channels), random.extent(most_channels)};
  Shape input{random.pick({1, 1, 2}), weight[0]};
  for (int axis = 0; axis < 3; ++axis) {
    input.push_back(random.extent(axis == 2 ? 9 : 3));
    params.stride[axis] = random.pick({1, 2, 2, 3, axis == 2 ? 4 : 1});
    // An axis whose kernel is its stride takes a shortcut, whatever the others do.
    if (random.one_in(4)) {
      weight.push_back(params.stride[axis]);
      continue;
    }
    weight.push_back(random.integer(1, axis == 2 ? 5 : 3));
    params.dilation[axis] = random.pick({1, 1, 1, 2, 3});
    const int64_t limit = std::max(params.stride[axis], params.dilation[axis]);
    params.output_padding[axis] = random.one_in(2) ? 0 : random.integer(0, limit - 1);
    const int64_t last = (input.back() - 1) * params.stride[axis] + (weight.back() - 1) * params.dilation[axis] +
                         params.output_padding[axis];
    params.padding[axis] = std::min<int64_t>(random.pick({0, 0, 1, 2, 5}), last / 2);
  }
  return draw_conv_transpose3d_spec(random, input, weight, params);
}

Problem conv_transpose3d_problem(Random& random, const ConvTranspose3dSpec& spec) {
  Problem problem(random, "conv_transpose3d");
  note_params(problem, spec);
  TensorDraws draws(random, problem);
  VolumeOutput output(draws, spec.output_format);
  const Operand x = draws.add("input", spec.input_format, spec.input, spec.data);
  const Operand w = draws.add("weight", Format::NCDHW, spec.weight, finite(spec.data));
  const Operand bias = draws.add_optional("bias", spec.weight[1] * spec.params.groups, finite(spec.data));
  const Convolve convolve = [&](const Array& input, const Array& weight, const std::optional<Array>& addend) {
    return reference::conv_transpose3d(input, weight, addend, spec.params);
  };
  const Expected sums = expected_convolution(
      convolve, Expected::exactly(*x.values), *w.values, bias.values,
      {spec.data == Data::small_integers, spec.algorithm, w.values->size() / spec.weight[1] / spec.params.groups});
  const ConvTranspose3dConfig config{.input = *x.desc,
                                     .weight = *w.desc,
                                     .bias = bias.desc,
                                     .output = output.add(output.stored(sums.activated(spec.activation))),
                                     .stride = to_size3(spec.params.stride),
                                     .padding = to_size3(spec.params.padding),
                                     .output_padding = to_size3(spec.params.output_padding),
                                     .dilation = to_size3(spec.params.dilation),
                                     .groups = spec.params.groups,
                                     .input_format = spec.input_format,
                                     .output_format = spec.output_format,
                                     .activation = spec.activation,
                                     .algorithm = spec.algorithm};
  problem.set_operator<ConvTranspose3d>(config, args_of, 1);
  return problem;
}

}  // namespace tilewright::test
