// A whole shifted Swin block: in float32, from its separate operators, and calibrated to int8.
#include <tilewright/tilewright.h>

#include "example.h"

namespace tw = tilewright;

namespace {

// The map is padded to 14 x 14 on the way.
constexpr int side = 12, window = 7, shift = 3, heads = 3, channels = 96, hidden = 4 * channels;
constexpr int tokens = side * side, window_tokens = window * window;

struct Floats {
  explicit Floats(const tw::Dims& shape, double bound = 1)
      : desc(tw::DType::f32, shape), values(example::noise(desc.element_count(), bound)) {}

  [[nodiscard]] tw::Tensor view() { return {values.data(), desc}; }
  [[nodiscard]] std::vector<double> wide() const { return {values.begin(), values.end()}; }

  tw::TensorDesc desc;
  std::vector<float> values;
};

/// A layer as a trained model stores it.
struct Weights {
  Weights(int inputs, int outputs, bool normalised)
      : weight({outputs, inputs}, std::sqrt(3.0 / inputs)),
        bias({outputs}, 0.1),
        gamma({inputs}),
        beta({inputs}, 0.1),
        has_norm(normalised) {}

  tw::LayerNorm norm() { return has_norm ? tw::LayerNorm{gamma.view(), beta.view()} : tw::LayerNorm{}; }
  tw::Layer in_floats() { return tw::Layer({.weight = weight.view(), .bias = bias.view(), .norm = norm()}); }
  tw::Layer in_int8(const tw::Calibration& seen) {
    return tw::Layer(seen.quantize(weight.view(), bias.view()).tensors(norm()));
  }

  Floats weight, bias, gamma, beta;
  bool has_norm;
};

struct Model {
  Weights qkv{channels, 3 * channels, true};
  Weights projection{channels, channels, false};
  Weights first{channels, hidden, true};
  Weights second{hidden, channels, false};
  Floats position_bias{{heads, window_tokens, window_tokens}};
};

/// The four operators that SwinBlock fuses. They need tensors in between.
Floats run_in_steps(Model& model, Floats& x) {
  const tw::Dims cut{4, heads, window_tokens, channels / heads};
  Floats q(cut), k(cut), v(cut), y(x.desc.shape);
  Weights& qkv = model.qkv;
  tw::SwinLnQkv({x.desc, qkv.gamma.desc, qkv.beta.desc, qkv.weight.desc, qkv.bias.desc, q.desc, k.desc, v.desc, heads,
                 side, window, shift})
      .run({x.view(), qkv.gamma.view(), qkv.beta.view(), tw::ConstTensor(qkv.weight.view()), qkv.bias.view(), q.view(),
            k.view(), v.view()});
  tw::WindowAttention({q.desc, k.desc, v.desc, model.position_bias.desc, y.desc, side, window, shift})
      .run({q.view(), k.view(), v.view(), model.position_bias.view(), y.view()});
  tw::Linear({.x = y.desc, .layer = model.projection.in_floats(), .residual = x.desc, .output = y.desc})
      .run({.x = y.view(), .residual = x.view(), .output = y.view()});
  tw::Mlp({y.desc, model.first.in_floats(), model.second.in_floats(), y.desc, y.desc})
      .run({.x = y.view(), .residual = y.view(), .output = y.view()});
  return y;
}

}  // namespace

int main() {
  Model model;
  Floats x({1, tokens, channels}), y(x.desc.shape);
  const tw::SwinBlockArgs args{.x = x.view(), .bias = model.position_bias.view(), .output = y.view()};
  tw::SwinBlockConfig config{.x = x.desc,
                             .qkv = model.qkv.in_floats(),
                             .projection = model.projection.in_floats(),
                             .first = model.first.in_floats(),
                             .second = model.second.in_floats(),
                             .bias = model.position_bias.desc,
                             .output = y.desc,
                             .heads = heads,
                             .size = side,
                             .window = window,
                             .shift = shift};
  const tw::SwinBlock in_floats(config);
  in_floats.run(args);
  const std::vector<double> expected = run_in_steps(model, x).wide();
  const int float_status = example::check("swin_block, float32 against its steps", y.values, expected);

  // Calibration sees other inputs than the one that is checked.
  tw::Calibration qkv(channels), projection(channels), first(channels), second(hidden);
  for (int batch = 0; batch < 8; ++batch) {
    Floats sample(x.desc.shape);
    in_floats.observe({sample.view(), args.bias, y.view()}, {qkv, projection, first, second});
  }
  config.qkv = model.qkv.in_int8(qkv);
  config.projection = model.projection.in_int8(projection);
  config.first = model.first.in_int8(first);
  config.second = model.second.in_int8(second);
  tw::SwinBlock(config).run(args);
  return float_status | example::check("swin_block, int8 against float32", y.values, expected, 0.02);
}
