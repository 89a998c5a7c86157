#include "support/problems/conv3d.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "support/problems/trans_data.h"

namespace tilewright::test {
namespace {

using std::int64_t;
using Triple = std::array<int64_t, 3>;

Size3 to_size3(const Triple& values) { return {values[0], values[1], values[2]}; }

/// Adds a stored tensor, and returns it with its logical values.
Operand add_stored(Problem& problem, const std::string& name, DType dtype, const reference::Storage& storage,
                   const Array& logical) {
  problem.note(std::string(name_of(storage.format)));
  Operand operand = problem.add_input(name, dtype, reference::pack(storage, logical, NAN));
  operand.values = reference::unpack(storage, *operand.values, logical.shape);
  return operand;
}

void note_params(Problem& problem, const Conv3dSpec& spec) {
  const auto note = [&](const char* name, const Triple& values) { problem.note(name, {values.begin(), values.end()}); };
  problem.note("shape", spec.input);
  problem.note("weight_shape", spec.weight);
  note("stride", spec.params.stride);
  note("before", spec.params.pad_before);
  note("after", spec.params.pad_after);
  note("dilation", spec.params.dilation);
  problem.note("groups", {spec.params.groups});
  if (spec.algorithm == ConvAlgorithm::direct) problem.note("direct");
}

/// In logical order.
Expected expected_output(const Conv3dSpec& spec, const Array& x, const Array& w, const std::optional<Array>& bias) {
  const Array values = reference::conv3d(x, w, bias, spec.params);
  const bool direct = spec.algorithm == ConvAlgorithm::direct;
  if (direct && spec.data == Data::small_integers) return Expected::exactly(values);
  Array magnitude =
      reference::conv3d(absolute(x), absolute(w), bias ? absolute(*bias) : std::optional<Array>(), spec.params);
  const int64_t depth = w.size() / w.shape[0];
  if (direct) return Expected::summed(values, magnitude, depth + 3);
  // An algorithm that transforms its operands mixes the errors of neighbouring outputs, and magnifies them.
  Expected expected = Expected::summed(values, magnitude, depth + 1000);
  double largest = 0;
  for (const double slack : expected.slack.values) largest = std::fmax(largest, slack);
  expected.slack = Array(values.shape, largest);
  return expected;
}

}  // namespace

Conv3dSpec draw_conv3d_spec(Random& random, const Shape& input, const Shape& weight,
                            const reference::Conv3dParams& params) {
  Conv3dSpec spec{input,
                  weight,
                  params,
                  random.pick({Format::NCDHW, Format::NDHWC, Format::NDC1HWC0}),
                  random.pick({Format::NCDHW, Format::NDHWC, Format::FRACTAL_Z_3D}),
                  random.pick({Format::NCDHW, Format::NDHWC, Format::NDC1HWC0}),
                  random.pick({Data::small_integers, Data::reals})};
  if (random.one_in(2)) spec.output_format = spec.input_format;
  if (spec.data == Data::small_integers || random.one_in(3)) spec.algorithm = ConvAlgorithm::direct;
  return spec;
}

Conv3dSpec draw_small_conv3d(Random& random) {
  reference::Conv3dParams params;
  params.groups = random.pick({1, 1, 1, 1, 2, 3, 7, 18});
  const int64_t most_channels = params.groups == 1 ? 36 : 40 / params.groups;
  Shape weight{params.groups * random.extent(most_channels), random.extent(most_channels)};
  Shape input{random.pick({1, 1, 2}), params.groups * weight[1]};
  for (int axis = 0; axis < 3; ++axis) {
    weight.push_back(random.pick({1, 1, 2, 3, 3, axis == 2 ? 5 : 2}));
    params.stride[axis] = random.pick({1, 1, 1, 2, 3});
    params.dilation[axis] = random.pick({1, 1, 1, 2, 3});
    params.pad_before[axis] = random.pick({0, 0, 1, 1, 2, 4});
    params.pad_after[axis] = random.one_in(2) ? params.pad_before[axis] : random.integer(0, 2);
    const int64_t outputs = random.extent(axis == 2 ? 18 : 4);
    const int64_t padded = (outputs - 1) * params.stride[axis] + (weight.back() - 1) * params.dilation[axis] +
                           random.integer(1, params.stride[axis]);
    input.push_back(std::max<int64_t>(1, padded - params.pad_before[axis] - params.pad_after[axis]));
  }
  return draw_conv3d_spec(random, input, weight, params);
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

Conv3dProblem conv3d_problem(Random& random, const Conv3dSpec& spec) {
  Problem problem(random, "conv3d");
  note_params(problem, spec);
  const DType usual_type = random.float_type();
  const auto draw_type = [&] { return random.one_in(5) ? random.float_type() : usual_type; };
  // PyTorch's back ends differ on whether a NaN in the weight times the padding's zero is NaN.
  const Data finite = spec.data == Data::non_finite ? Data::reals : spec.data;
  const auto add = [&](const char* name, Format format, const Shape& shape, Data data) {
    const DType dtype = draw_type();
    const reference::Storage storage = draw_storage(random, format, spec.params.groups);
    return add_stored(problem, name, dtype, storage, draw_values(random, data, dtype, shape));
  };
  const Operand x = add("input", spec.input_format, spec.input, spec.data);
  const Operand w = add("weight", spec.weight_format, spec.weight, finite);
  const Operand bias =
      random.one_in(3) ? problem.add_input("bias", usual_type, {}) : add("bias", Format::ND, {spec.weight[0]}, finite);

  Expected expected = expected_output(spec, *x.values, *w.values, bias.values);
  const Shape logical = expected.values.shape;
  const reference::Storage storage = draw_storage(random, spec.output_format);
  expected.values = reference::pack(storage, expected.values);
  expected.slack = reference::pack(storage, expected.slack);
  problem.note(std::string(name_of(spec.output_format)));

  Conv3dConfig config{.input = *x.desc,
                      .weight = *w.desc,
                      .bias = bias.desc,
                      .output = problem.add_output("output", draw_type(), expected.values.shape, expected),
                      .stride = to_size3(spec.params.stride),
                      .padding = {to_size3(spec.params.pad_before), to_size3(spec.params.pad_after)},
                      .dilation = to_size3(spec.params.dilation),
                      .groups = spec.params.groups,
                      .input_format = spec.input_format,
                      .weight_format = spec.weight_format,
                      .output_format = spec.output_format,
                      .algorithm = spec.algorithm};
  if (spec.weight_format == Format::FRACTAL_Z_3D || random.one_in(4)) config.weight_shape = to_dims(spec.weight);
  problem.set_operator<Conv3d>(config, conv3d_args, 1);
  return {std::move(problem), config, storage, logical, expected};
}

Conv3dArgs conv3d_args(const Call& call) { return {call[0], call.weight(1), call[2], call[3]}; }

}  // namespace tilewright::test
