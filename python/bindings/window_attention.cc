#include "tilewright/window_attention.h"

#include "windows.h"

namespace tilewright::python {
namespace {

nb::object window_attention(nb::handle q, nb::handle k, nb::handle v, nb::handle size, nb::handle window,
                            nb::handle shift, nb::handle bias, nb::handle scale, nb::handle roll_first,
                            nb::handle out_dtype, nb::handle out) {
  Call call("window_attention");
  WindowAttentionArgs args{call.input("q", q), call.input("k", k), call.input("v", v)};
  const OptionalInput added = call.optional_input("bias", bias);
  WindowAttentionConfig config{
      .q = args.q.desc(), .k = args.k.desc(), .v = args.v.desc(), .bias = added.desc, .scale = read_scale(call, scale)};
  read_windows(call, {size, window, shift, roll_first}, config);
  const Output y = call.output(out, {config.q.dtype, WindowAttention::output_shape(config)}, out_dtype);
  config.output = y.desc();
  args.bias = added.tensor;
  args.output = y.tensor;
  call.run(call.plan<WindowAttention>(config), args);
  return call.result(y);
}

const Definition definition([](nb::module_& module) {
  module.def(
      "window_attention", window_attention, "q"_a, "k"_a, "v"_a, nb::kw_only(), "size"_a, "window"_a, "shift"_a = 0,
      "bias"_a = nb::none(), "scale"_a = nb::none(), "roll_first"_a = false, "out_dtype"_a = nb::none(),
      "out"_a = nb::none(),
      "softmax(q @ k^T * scale + bias + shift mask) @ v for each window and head.\n\n"
      "q, k and v are [B*windows,heads,window tokens,head size], and `bias` is [heads,window tokens,window tokens].\n"
      "Returns [B,tokens,H] in the map's order; `out` may also be [B,*size,H].");
});

}  // namespace
}  // namespace tilewright::python
