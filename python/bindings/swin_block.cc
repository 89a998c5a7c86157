#include "tilewright/swin_block.h"

#include "activation.h"
#include "graph.h"
#include "layer.h"
#include "windows.h"

namespace tilewright::python {
namespace {

void run_observed(Call& call, const SwinBlock& plan, const SwinBlockArgs& args, nb::handle observe) {
  const nb::tuple all = call.items(observe);
  if (all.size() != 4) call.argument("observe", observe).fail_type("a sequence of 4 Calibrations");
  const auto at = [&](std::size_t index) -> Calibration& {
    return read_object<Calibration>(call, "observe", all[index], "a sequence of 4 Calibrations");
  };
  plan.observe(args, {at(0), at(1), at(2), at(3)});
}

/// The arguments that are no arrays.
struct Settings {
  std::array<nb::handle, 4> layers;
  nb::handle heads;
  WindowValues windows;
  nb::handle scale, activation, eps, mask;
};

/// `head_scales` and `norms` are null where they are left out. x, the bias and the output are left to the caller.
SwinBlockConfig read_config(Call& call, const Settings& given, const TensorDesc* head_scales, const TensorDesc* norms) {
  SwinBlockConfig config{.qkv = read_layer(call, "qkv", given.layers[0]),
                         .projection = read_layer(call, "projection", given.layers[1]),
                         .first = read_layer(call, "first", given.layers[2]),
                         .second = read_layer(call, "second", given.layers[3]),
                         .heads = call.integer("heads", given.heads),
                         .scale = read_scale(call, given.scale),
                         .activation = read_activation(call, "activation", given.activation)};
  if (head_scales != nullptr && norms != nullptr) {
    const nb::tuple both = call.items(given.eps);
    if (both.size() != 2) call.argument("eps", given.eps).fail_type("a pair of numbers");
    config.version2 = {*head_scales, *norms, {call.real("eps", both[0]), call.real("eps", both[1])}};
  } else if (head_scales != nullptr || norms != nullptr) {
    call.argument("norms", nb::none()).fail("and head_scales must be given together");
  }
  config.mask = call.real("mask", given.mask);
  read_windows(call, given.windows, config);
  return config;
}

nb::object swin_block(nb::handle x, nb::handle qkv, nb::handle projection, nb::handle first, nb::handle second,
                      nb::handle heads, nb::handle size, nb::handle window, nb::handle shift, nb::handle bias,
                      nb::handle scale, nb::handle roll_first, nb::handle activation, nb::handle observe,
                      nb::handle out_dtype, nb::handle out, nb::handle head_scales, nb::handle norms, nb::handle eps,
                      nb::handle mask) {
  Call call("swin_block");
  const ConstTensor input = call.input("x", x);
  const OptionalInput added = call.optional_input("bias", bias);
  const OptionalInput scales = call.optional_input("head_scales", head_scales);
  const OptionalInput vectors = call.optional_input("norms", norms);
  SwinBlockConfig config = read_config(
      call, {{qkv, projection, first, second}, heads, {size, window, shift, roll_first}, scale, activation, eps, mask},
      scales.desc ? &*scales.desc : nullptr, vectors.desc ? &*vectors.desc : nullptr);
  config.x = input.desc();
  config.bias = added.desc;
  const Output y = call.output(out, {config.x.dtype, config.x.shape}, out_dtype);
  config.output = y.desc();
  const auto plan = call.uncached_plan<SwinBlock>(config);
  const SwinBlockArgs args{input, added.tensor, y.tensor, scales.tensor, vectors.tensor};
  observe.is_none() ? call.run(plan, args) : run_observed(call, plan, args, observe);
  return call.result(y);
}

const Definition definition([](nb::module_& module) {
  module.def(
      "swin_block", swin_block, "x"_a, "qkv"_a, "projection"_a, "first"_a, "second"_a, nb::kw_only(), "heads"_a,
      "size"_a, "window"_a, "shift"_a = 0, "bias"_a = nb::none(), "scale"_a = nb::none(), "roll_first"_a = false,
      "activation"_a.none() = "gelu", "observe"_a = nb::none(), "out_dtype"_a = nb::none(), "out"_a = nb::none(),
      "head_scales"_a = nb::none(), "norms"_a = nb::none(), "eps"_a = nb::make_tuple(1e-5, 1e-5), "mask"_a = -100.0,
      "A whole Swin block on x [B,tokens,H] or [B,*size,H], with no intermediate tensor.\n\n"
      "The four Layers may be float or int8; `qkv` and `first` carry the LayerNorms. `observe` is a Calibration\n"
      "for each layer, which is shown that layer's input. `out` may be `x`.\n\n"
      "`head_scales` [heads] and `norms` [4,H] make it version 2: cosine attention, and a LayerNorm with that\n"
      "gamma, beta and `eps` after each branch.");
});

Value add_block(OwningGraph& self, Value x, nb::handle qkv, nb::handle projection, nb::handle first, nb::handle second,
                nb::handle heads, nb::handle size, nb::handle window, nb::handle shift, nb::handle bias,
                nb::handle scale, nb::handle roll_first, nb::handle activation, nb::handle head_scales,
                nb::handle norms, nb::handle eps, nb::handle mask) {
  Call call("swin_block");
  const SwinBlockArgs constants{.bias = self.keep(call, "bias", bias),
                                .head_scales = self.keep(call, "head_scales", head_scales),
                                .norms = self.keep(call, "norms", norms)};
  const SwinBlockConfig config = read_config(
      call, {{qkv, projection, first, second}, heads, {size, window, shift, roll_first}, scale, activation, eps, mask},
      head_scales.is_none() ? nullptr : &constants.head_scales.desc(),
      norms.is_none() ? nullptr : &constants.norms.desc());
  return self.graph.swin_block(x, config, constants);
}

}  // namespace

void define_swin_block(nb::class_<OwningGraph>& graph) {
  graph.def("swin_block", add_block, "x"_a, "qkv"_a, "projection"_a, "first"_a, "second"_a, nb::kw_only(), "heads"_a,
            "size"_a, "window"_a, "shift"_a = 0, "bias"_a = nb::none(), "scale"_a = nb::none(), "roll_first"_a = false,
            "activation"_a.none() = "gelu", "head_scales"_a = nb::none(), "norms"_a = nb::none(),
            "eps"_a = nb::make_tuple(1e-5, 1e-5), "mask"_a = -100.0,
            "As tilewright.swin_block, on channels that come last.");
}

}  // namespace tilewright::python
