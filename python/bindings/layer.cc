#include "layer.h"

#include "activation.h"
#include "graph.h"
#include "numpy_array.h"
#include "tilewright/linear.h"

namespace tilewright::python {
namespace {

void make_layer(Layer* self, nb::handle weight, nb::handle bias, nb::handle gamma, nb::handle beta, nb::handle eps,
                nb::handle quant_scale, nb::handle quant_offset, nb::handle dequant_scale) {
  Call call("Layer");
  const LayerTensors tensors{call.input("weight", weight),
                             call.optional_input("bias", bias).tensor,
                             read_layer_norm(call, gamma, beta, eps),
                             call.optional_input("quant_scale", quant_scale).tensor,
                             call.optional_input("quant_offset", quant_offset).tensor,
                             call.optional_input("dequant_scale", dequant_scale).tensor};
  const WithoutGil release;
  new (self) Layer(tensors);
}

nb::tuple shape_of(const Layer& layer) { return nb::make_tuple(layer.outputs(), layer.inputs()); }
nb::object dtype_of(const Layer& layer) { return numpy_dtype(layer.dtype()); }

struct Values {
  nb::handle x, activation, residual, out_dtype, out;
};

template <class Operator, class Config>
nb::object apply(Call& call, Config config, const Values& values) {
  const ConstTensor x = call.input("x", values.x);
  const OptionalInput residual = call.optional_input("residual", values.residual);
  config.x = x.desc();
  config.residual = residual.desc;
  config.activation = read_activation(call, "activation", values.activation);
  const Output y = call.output(values.out, {config.x.dtype, Operator::output_shape(config)}, values.out_dtype);
  config.output = y.desc();
  call.run(call.uncached_plan<Operator>(config), LinearArgs{x, residual.tensor, y.tensor});
  return call.result(y);
}

nb::object linear(nb::handle x, nb::handle layer, nb::handle activation, nb::handle residual, nb::handle out_dtype,
                  nb::handle out) {
  Call call("linear");
  return apply<Linear>(call, LinearConfig{.layer = read_layer(call, "layer", layer)},
                       {x, activation, residual, out_dtype, out});
}

nb::object mlp(nb::handle x, nb::handle first, nb::handle second, nb::handle activation, nb::handle residual,
               nb::handle out_dtype, nb::handle out) {
  Call call("mlp");
  return apply<Mlp>(call,
                    MlpConfig{.first = read_layer(call, "first", first), .second = read_layer(call, "second", second)},
                    {x, activation, residual, out_dtype, out});
}

const Definition definition([](nb::module_& module) {
  nb::class_<Layer>(
      module, "Layer",
      "A packed snapshot of a linear layer, for linear, mlp and swin_block.\n\n"
      "`weight` is [N,K]. `gamma` and `beta` put a LayerNorm in front. An int8 weight takes an int32 bias\n"
      "and the three scales, as Calibration.quantize gives them.",
      nb::is_final())
      .def("__init__", make_layer, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "gamma"_a = nb::none(),
           "beta"_a = nb::none(), "eps"_a = 1e-5, "quant_scale"_a = nb::none(), "quant_offset"_a = nb::none(),
           "dequant_scale"_a = nb::none())
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", dtype_of)
      .def_prop_ro("packed_nbytes", &Layer::size_bytes)
      .def("__repr__", [](const Layer& layer) {
        return nb::str("Layer(shape={}, dtype={})").format(shape_of(layer), dtype_of(layer));
      });
  module.def("linear", linear, "x"_a, "layer"_a, nb::kw_only(), "activation"_a = nb::none(), "residual"_a = nb::none(),
             "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "activation(layer(x) + residual) for x [...,K]. `out` may be `x` or `residual`.");
  module.def("mlp", mlp, "x"_a, "first"_a, "second"_a, nb::kw_only(), "activation"_a.none() = "gelu",
             "residual"_a = nb::none(), "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "second(activation(first(x))) + residual, with no hidden tensor. `out` may be `x` or `residual`.");
});

Value add_layer(OwningGraph& self, Value x, nb::handle layer) {
  return self.graph.layer(x, read_layer(Call("layer"), "layer", layer));
}

}  // namespace

void define_layer(nb::class_<OwningGraph>& graph) {
  graph.def("layer", add_layer, "x"_a, "layer"_a, "As tilewright.linear, on channels that come last.");
}

}  // namespace tilewright::python
