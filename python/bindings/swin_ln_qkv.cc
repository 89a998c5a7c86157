#include "tilewright/swin_ln_qkv.h"

#include "tilewright/swin_ln_qkv_quant.h"
#include "windows.h"

namespace tilewright::python {
namespace {

/// What the two forms share.
struct Values {
  nb::handle x, gamma, beta, weight, bias, heads;
  WindowValues windows;
  nb::handle eps, out_dtype, out;
};

nb::tuple read_outputs(const Call& call, nb::handle out) {
  if (out.is_none()) return nb::make_tuple(out, out, out);
  const Argument argument = call.argument("out", out);
  if (!nb::isinstance<nb::tuple>(out) && !nb::isinstance<nb::list>(out)) argument.fail_type("a tuple (q, k, v)");
  if (nb::len(out) != 3) argument.fail("must hold 3 arrays, got " + std::to_string(nb::len(out)));
  return nb::tuple(out);
}

/// `args.x` and any scales have been read.
template <class Operator, class Config, class Args>
nb::tuple project(Call& call, const Values& values, Config config, Args args) {
  args.gamma = call.input("gamma", values.gamma);
  args.beta = call.input("beta", values.beta);
  const ConstTensor weight = call.input("weight", values.weight);
  const OptionalInput bias = call.optional_input("bias", values.bias);
  config.x = args.x.desc();
  config.gamma = args.gamma.desc();
  config.beta = args.beta.desc();
  config.weight = weight.desc();
  config.bias = bias.desc;
  config.heads = call.integer("heads", values.heads);
  read_windows(call, values.windows, config);
  config.eps = call.real("eps", values.eps);

  const TensorDesc fresh(config.x.dtype, Operator::output_shape(config));
  const nb::tuple given = read_outputs(call, values.out);
  const Output q = call.output(given[0], fresh, values.out_dtype);
  const Output k = call.output(given[1], fresh, values.out_dtype);
  const Output v = call.output(given[2], fresh, values.out_dtype);
  config.q = q.desc();
  config.k = k.desc();
  config.v = v.desc();

  const auto plan = call.plan<Operator>(config);
  args.weight = call.weight(plan, values.weight, weight);
  args.bias = bias.tensor;
  args.q = q.tensor;
  args.k = k.tensor;
  args.v = v.tensor;
  call.run(plan, args);
  return nb::make_tuple(call.result(q), call.result(k), call.result(v));
}

nb::tuple swin_ln_qkv(nb::handle x, nb::handle gamma, nb::handle beta, nb::handle weight, nb::handle bias,
                      nb::handle heads, nb::handle size, nb::handle window, nb::handle shift, nb::handle eps,
                      nb::handle roll_first, nb::handle out_dtype, nb::handle out) {
  Call call("swin_ln_qkv");
  return project<SwinLnQkv>(
      call, {x, gamma, beta, weight, bias, heads, {size, window, shift, roll_first}, eps, out_dtype, out},
      SwinLnQkvConfig{}, SwinLnQkvArgs{.x = call.input("x", x)});
}

nb::tuple swin_ln_qkv_quant(nb::handle x, nb::handle gamma, nb::handle beta, nb::handle weight, nb::handle bias,
                            nb::handle quant_scale, nb::handle quant_offset, nb::handle dequant_scale, nb::handle heads,
                            nb::handle size, nb::handle window, nb::handle shift, nb::handle eps, nb::handle roll_first,
                            nb::handle out_dtype, nb::handle out) {
  Call call("swin_ln_qkv_quant");
  const SwinLnQkvQuantArgs args{.x = call.input("x", x),
                                .quant_scale = call.input("quant_scale", quant_scale),
                                .quant_offset = call.input("quant_offset", quant_offset),
                                .dequant_scale = call.input("dequant_scale", dequant_scale)};
  const SwinLnQkvQuantConfig config{.quant_scale = args.quant_scale.desc(),
                                    .quant_offset = args.quant_offset.desc(),
                                    .dequant_scale = args.dequant_scale.desc()};
  return project<SwinLnQkvQuant>(
      call, {x, gamma, beta, weight, bias, heads, {size, window, shift, roll_first}, eps, out_dtype, out}, config,
      args);
}

const Definition definition([](nb::module_& module) {
  module.def("swin_ln_qkv", swin_ln_qkv, "x"_a, "gamma"_a, "beta"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(),
             "heads"_a, "size"_a, "window"_a, "shift"_a = 0, "eps"_a = 1e-5, "roll_first"_a = false,
             "out_dtype"_a = nb::none(), "out"_a = nb::none(), "swin_ln_qkv_quant with a float weight.");
  module.def("swin_ln_qkv_quant", swin_ln_qkv_quant, "x"_a, "gamma"_a, "beta"_a, "weight"_a, "bias"_a.none(),
             "quant_scale"_a, "quant_offset"_a, "dequant_scale"_a, nb::kw_only(), "heads"_a, "size"_a, "window"_a,
             "shift"_a = 0, "eps"_a = 1e-5, "roll_first"_a = false, "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "LayerNorm, padding, shift, window partition and the int8 QKV projection of a Swin block, in one pass.\n\n"
             "`x` is [B,tokens,H] or [B,*size,H], and `size` has two or three values. Returns q, k and v,\n"
             "each [B*windows,heads,window tokens,H/heads].");
});

}  // namespace
}  // namespace tilewright::python
