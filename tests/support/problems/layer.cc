#include "support/problems/layer.h"

#include <algorithm>
#include <cmath>

#include "reference/numbers.h"
#include "support/compare.h"
#include "support/problems/volume.h"
#include "support/problems/windows.h"
#include "tilewright/linear.h"
#include "tilewright/swin_block.h"

namespace tilewright::test {
namespace {

using reference::LayerValues;
using std::int64_t;

/// For a chain of layers, where bounds on each element would grow until they said nothing. `compute` gives the float64
/// result for those layers. The allowance is the promised error, plus what values near a quantisation boundary change.
Judge chain_judge(const std::vector<TestLayer>& layers,
                  const std::function<Array(const std::vector<LayerValues>&)>& compute) {
  std::vector<LayerValues> values;
  double allowance = 0;
  bool int8 = false;
  for (const TestLayer& layer : layers) {
    values.push_back(layer.values);
    allowance += 2 * layer.values.input_rounding;
    int8 |= layer.values.quant_scale.has_value();
  }
  const Array expected = compute(values);
  const double nudge = allowance > 0 ? 0.5 : 2e-3;
  for (const double sign : int8 ? std::vector{-1.0, 1.0} : std::vector<double>()) {
    for (LayerValues& layer : values) layer.nudge = sign * nudge;
    allowance += 2 * relative_l2(compute(values), expected);
  }
  // The terms are about 1, so a result of few elements may be a leftover of cancellation.
  double squares = 1e-30;
  for (const double value : expected.values) squares += std::isfinite(value) ? value * value : 0;
  const double cancellation = std::max(1.0, 4 / std::sqrt(squares));
  return [=](const TestTensor& output) {
    return close(output.read(), expected, (tolerance(output.desc().dtype) + allowance) * cancellation);
  };
}

/// Infinities give NaN or infinity by the order of a sum, which a chain does not fix.
Array draw_tokens(Random& random, Data data, const Shape& shape) {
  Array values = random.reals(shape, -2, 2);
  if (data == Data::non_finite && values.size() > 0) values[random.integer(0, values.size() - 1)] = NAN;
  return values;
}

void note_layers(Problem& problem, const std::vector<TestLayer>& layers) {
  for (const TestLayer& layer : layers) {
    problem.note((layer.values.gamma ? "norm+" : "") + to_string(layer.tensors.weight.desc()));
  }
}

/// In half of them no two neighbours add up to more than 128, which lets some CPUs use another kernel.
Array draw_int8_weight(Random& random, const Shape& shape) {
  Array weight = random.integers(shape, -128, 127);
  if (random.one_in(2)) return weight;
  for (int64_t i = 0; i < weight.size(); ++i) {
    if (i % shape[1] % 2 == 1) weight[i] = std::clamp(weight[i], -128 - weight[i - 1], 128 - weight[i - 1]);
  }
  return weight;
}

}  // namespace

TestLayer::TestLayer(Random& random, DType weight_type, int64_t inputs, int64_t outputs, bool normalised) {
  const auto add = [&](ConstTensor& tensor, DType dtype, const Array& drawn) {
    const TestTensor& stored = storage->emplace_back(random.input(dtype, drawn));
    tensor = stored.view();
    return stored.read();
  };
  const double gain = 1.5 / std::sqrt(static_cast<double>(inputs));
  const bool int8 = weight_type == DType::i8;
  const Shape shape{outputs, inputs};
  values.weight =
      add(tensors.weight, weight_type, int8 ? draw_int8_weight(random, shape) : random.reals(shape, -gain, gain));
  values.input_rounding = weight_type == DType::bf16 ? 0x1p-8 : 0;
  if (!random.one_in(4)) {
    values.bias = int8 ? add(tensors.bias, DType::i32, random.integers({outputs}, -3000, 3000))
                       : add(tensors.bias, random.float_type(), random.reals({outputs}));
  }
  if (normalised) {
    values.gamma = add(tensors.norm.gamma, random.float_type(), random.reals({inputs}, -1.5, 1.5));
    values.beta = add(tensors.norm.beta, random.float_type(), random.reals({inputs}, -0.5, 0.5));
    // Few channels, or broadcast ones, may have next to no variance.
    values.eps = tensors.norm.eps = inputs < 8 ? 0.25 : random.pick({1e-2, 0.1});
  }
  if (!int8) return;
  values.quant_scale = add(tensors.quant_scale, random.float_type(), random.reals({inputs}, 20, 80));
  values.quant_offset = add(tensors.quant_offset, random.float_type(), random.reals({inputs}, -10, 10));
  const DType scale_type = random.pick({DType::f32, DType::f32, DType::bf16, DType::u64});
  const Array scales = stored_scales(random, scale_type, random.reals({outputs}, gain / 10000, gain / 5000));
  values.dequant_scale = reference::scale_values(scale_type, add(tensors.dequant_scale, scale_type, scales));
}

Layer TestLayer::pack(Isa isa) const {
  LayerTensors forced = tensors;
  forced.isa = isa;
  return Layer(forced);
}

DType draw_weight_type(Random& random) { return random.pick({DType::f32, DType::i8, DType::i8, random.float_type()}); }

Expected expected_of(const reference::Approximation& result, const LayerValues& layer) {
  Expected expected{result.values, result.slack};
  // Only if no value is near a quantisation boundary is the float64 result the one right answer.
  const auto in_doubt = [](double slack) { return slack > 0; };
  expected.well_conditioned =
      layer.quant_scale ? std::ranges::none_of(result.slack.values, in_doubt)
                        : layer.input_rounding == 0 && result.values.size() >= 64 && layer.weight.shape[1] >= 8;
  for (int64_t i = 0; i < result.values.size(); ++i) {
    expected.slack[i] += (std::abs(result.values[i]) + result.slack[i]) * 0x3p-24;
  }
  return expected;
}

LinearSpec draw_linear_spec(Random& random, bool hidden) {
  LinearSpec spec{.inputs = random.extent(70),
                  .hidden = hidden ? random.extent(140) : 0,
                  .outputs = random.extent(140),
                  .weight_type = draw_weight_type(random),
                  .data = random.one_in(8) ? Data::non_finite : Data::reals};
  for (const int64_t most : {3, 2, 70}) {
    if (!random.one_in(4)) spec.rows.push_back(random.extent(most));
  }
  if (random.one_in(4)) spec.outputs = spec.inputs;
  return spec;
}

Problem linear_problem(Random& random, const LinearSpec& spec, bool in_place) {
  const bool chained = spec.hidden > 0;
  Problem problem(random, chained ? "mlp" : "linear");
  std::vector layers{
      TestLayer(random, spec.weight_type, spec.inputs, chained ? spec.hidden : spec.outputs, random.one_in(2))};
  if (chained)
    layers.emplace_back(random, random.one_in(4) ? random.float_type() : spec.weight_type, spec.hidden, spec.outputs,
                        false);
  note_layers(problem, layers);
  const Activation activation = draw_activation(random);
  problem.note("activation", {static_cast<int>(activation.kind)});
  Shape shape = spec.rows;
  shape.push_back(spec.inputs);
  const DType dtype = random.float_type();
  const Operand x = problem.add_input("x", dtype, draw_tokens(random, spec.data, shape));
  shape.back() = spec.outputs;
  const DType residual_type = random.float_type();
  const Operand residual = problem.add_input("residual", residual_type,
                                             random.one_in(2) ? std::optional(random.reals(shape)) : std::nullopt);

  const auto compute = [&](const std::vector<LayerValues>& values) {
    return Expected::exactly(reference::mlp(*x.values, values[0], values[1], activation)).plus(residual.values).values;
  };
  const LayerValues& only = layers[0].values;
  const Judge judge =
      chained ? chain_judge(layers, compute)
              : expected_of(reference::apply_layer(*x.values, only), only).plus(residual.values).activated(activation);
  const bool over_x = in_place && spec.inputs == spec.outputs && random.one_in(2);
  const bool over_residual = in_place && !over_x && residual.values && random.one_in(2);
  std::optional<Problem::InPlace> shared;
  if (over_x || over_residual) shared = Problem::InPlace{over_x ? 0U : 1U, over_x ? *x.values : *residual.values};
  const TensorDesc output = problem.add_output("output", over_x ? dtype : residual_type, shape, judge, shared);
  const TensorDesc input = over_x ? output : *x.desc;
  const std::optional<TensorDesc> added = over_residual ? output : residual.desc;

  const auto bind = [](const Call& call) { return LinearArgs{call[0], call[1], call[2]}; };
  problem.set_planner([=](Isa isa) {
    if (!chained) return planned(Linear({input, layers[0].pack(isa), added, output, activation}), bind);
    return planned(Mlp({input, layers[0].pack(isa), layers[1].pack(isa), added, output, activation}), bind);
  });
  return problem;
}

BlockSpec draw_block_spec(Random& random) {
  BlockSpec spec{random.pick({1, 1, 2, 3}), random.integer(1, 3), random.extent(20), random.extent(100),
                 draw_windows(random)};
  spec.weight_types.fill(draw_weight_type(random));
  if (random.one_in(4)) {
    for (DType& dtype : spec.weight_types) dtype = draw_weight_type(random);
    if (spec.weight_types[3] == DType::i8) spec.weight_types[2] = DType::i8;
  }
  spec.data = random.one_in(8) ? Data::non_finite : Data::reals;
  return spec;
}

std::vector<TestLayer> draw_block_layers(Random& random, const BlockSpec& spec) {
  const int64_t channels = spec.heads * spec.head_size;
  return {{random, spec.weight_types[0], channels, 3 * channels, !random.one_in(8)},
          {random, spec.weight_types[1], channels, channels, random.one_in(8)},
          {random, spec.weight_types[2], channels, spec.hidden, !random.one_in(8)},
          {random, spec.weight_types[3], spec.hidden, channels, false}};
}

Problem swin_block_problem(Random& random, const BlockSpec& spec, bool in_place) {
  Problem problem(random, "swin_block");
  const std::vector<TestLayer> layers = draw_block_layers(random, spec);
  note_layers(problem, layers);
  SwinBlockConfig config{.heads = spec.heads};
  problem.note("heads", {spec.heads});
  set_windows(problem, spec.windows, config);
  if (random.one_in(4)) config.scale = random.real(-0.3, 0.3);
  if (random.one_in(4)) config.activation = draw_activation(random);

  const int64_t channels = spec.heads * spec.head_size, tokens = reference::element_count(spec.windows.window);
  const DType dtype = random.pick({DType::f32, random.float_type()});
  const Operand x = problem.add_input(
      "x", dtype, draw_tokens(random, spec.data, draw_map_shape(random, spec.batch, spec.windows.size, channels)));
  const Operand bias = problem.add_input(
      "bias", random.pick({DType::f32, random.float_type()}),
      random.one_in(4) ? std::nullopt : std::optional(random.reals({spec.heads, tokens, tokens}, -2, 2)));
  const bool over_x = in_place && random.one_in(4);
  const Shape shape = over_x ? x.values->shape : draw_map_shape(random, spec.batch, spec.windows.size, channels);
  const auto compute = [&](const std::vector<LayerValues>& values) {
    const double scale = config.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_size)));
    return reference::reshape(reference::swin_block(*x.values, {{values[0], values[1], values[2], values[3]},
                                                                bias.values,
                                                                spec.heads,
                                                                scale,
                                                                spec.windows,
                                                                config.activation}),
                              shape);
  };
  config.output = problem.add_output("output", over_x ? dtype : random.pick({DType::f32, random.float_type()}), shape,
                                     chain_judge(layers, compute),
                                     over_x ? std::optional(Problem::InPlace{0, *x.values}) : std::nullopt);
  config.x = over_x ? config.output : *x.desc;
  config.bias = bias.desc;
  problem.set_planner([config, layers](Isa isa) mutable {
    config.qkv = layers[0].pack(isa);
    config.projection = layers[1].pack(isa);
    config.first = layers[2].pack(isa);
    config.second = layers[3].pack(isa);
    return planned(SwinBlock(config), [](const Call& call) { return SwinBlockArgs{call[0], call[1], call[2]}; });
  });
  return problem;
}

}  // namespace tilewright::test
