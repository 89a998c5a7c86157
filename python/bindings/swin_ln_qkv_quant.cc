#include "tilewright/swin_ln_qkv_quant.h"

#include "call.h"

namespace tilewright::python {
namespace {

Size2 read_size(Call& call, const char* name, nb::handle value) {
  const Dims values = call.per_axis(name, value, 2);
  return {values[0], values[1]};
}

nb::tuple read_outputs(const Call& call, nb::handle out) {
  if (out.is_none()) return nb::make_tuple(out, out, out);
  const Argument argument = call.argument("out", out);
  if (!nb::isinstance<nb::tuple>(out) && !nb::isinstance<nb::list>(out)) argument.fail_type("a tuple (q, k, v)");
  if (nb::len(out) != 3) argument.fail("must hold 3 arrays, got " + std::to_string(nb::len(out)));
  return nb::tuple(out);
}

nb::tuple swin_ln_qkv_quant(nb::handle x, nb::handle gamma, nb::handle beta, nb::handle weight, nb::handle bias,
                            nb::handle quant_scale, nb::handle quant_offset, nb::handle dequant_scale, nb::handle heads,
                            nb::handle size, nb::handle window, nb::handle shift, nb::handle eps, nb::handle out_dtype,
                            nb::handle out) {
  Call call("swin_ln_qkv_quant");
  SwinLnQkvQuantArgs args{.x = call.input("x", x),
                          .gamma = call.input("gamma", gamma),
                          .beta = call.input("beta", beta),
                          .quant_scale = call.input("quant_scale", quant_scale),
                          .quant_offset = call.input("quant_offset", quant_offset),
                          .dequant_scale = call.input("dequant_scale", dequant_scale)};
  const ConstTensor projection = call.input("weight", weight);
  const OptionalInput added = call.optional_input("bias", bias);
  SwinLnQkvQuantConfig config{.x = args.x.desc(),
                              .gamma = args.gamma.desc(),
                              .beta = args.beta.desc(),
                              .weight = projection.desc(),
                              .bias = added.desc,
                              .quant_scale = args.quant_scale.desc(),
                              .quant_offset = args.quant_offset.desc(),
                              .dequant_scale = args.dequant_scale.desc(),
                              .heads = call.integer("heads", heads),
                              .size = read_size(call, "size", size),
                              .window = read_size(call, "window", window),
                              .shift = read_size(call, "shift", shift),
                              .eps = call.real("eps", eps)};

  const TensorDesc fresh(config.x.dtype, SwinLnQkvQuant::output_shape(config));
  const nb::tuple given = read_outputs(call, out);
  const Output q = call.output(given[0], fresh, out_dtype);
  const Output k = call.output(given[1], fresh, out_dtype);
  const Output v = call.output(given[2], fresh, out_dtype);
  config.q = q.desc();
  config.k = k.desc();
  config.v = v.desc();

  const auto plan = call.plan<SwinLnQkvQuant>(config);
  args.weight = call.weight(plan, weight, projection);
  args.bias = added.tensor;
  args.q = q.tensor;
  args.k = k.tensor;
  args.v = v.tensor;
  call.run(plan, args);
  return nb::make_tuple(call.result(q), call.result(k), call.result(v));
}

const Definition definition([](nb::module_& module) {
  module.def("swin_ln_qkv_quant", swin_ln_qkv_quant, "x"_a, "gamma"_a, "beta"_a, "weight"_a, "bias"_a.none(),
             "quant_scale"_a, "quant_offset"_a, "dequant_scale"_a, nb::kw_only(), "heads"_a, "size"_a, "window"_a,
             "shift"_a = 0, "eps"_a = 1e-5, "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "LayerNorm, shift, window partition and the int8 QKV projection of a Swin block, in one pass.\n\n"
             "`x` is [B,height*width,H] or [B,height,width,H], and `size` is (height, width). Returns q, k and v,\n"
             "each [B*windows,heads,window tokens,H/heads].");
});

}  // namespace
}  // namespace tilewright::python
