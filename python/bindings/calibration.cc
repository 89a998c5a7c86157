// A Calibration changes as it observes, so it is used only with the GIL held.
#include "layer.h"
#include "numpy_array.h"

namespace tilewright::python {
namespace {

void make_calibration(Calibration* self, nb::handle channels) {
  new (self) Calibration(Call("Calibration").integer("channels", channels));
}

void observe(Calibration& self, nb::handle x, nb::handle gamma, nb::handle beta, nb::handle eps) {
  Call call("Calibration");
  const ConstTensor input = call.input("x", x);
  self.observe(input, read_layer_norm(call, gamma, beta, eps));
}

nb::dict quantize(const Calibration& self, nb::handle weight, nb::handle bias) {
  Call call("Calibration");
  const ConstTensor matrix = call.input("weight", weight);
  const QuantizedWeights quantized = self.quantize(matrix, call.optional_input("bias", bias).tensor);
  const LayerTensors tensors = quantized.tensors();
  nb::dict arrays;
  arrays["weight"] = copy_to_numpy(tensors.weight);
  arrays["bias"] = copy_to_numpy(tensors.bias);
  arrays["quant_scale"] = copy_to_numpy(tensors.quant_scale);
  arrays["quant_offset"] = copy_to_numpy(tensors.quant_offset);
  arrays["dequant_scale"] = copy_to_numpy(tensors.dequant_scale);
  return arrays;
}

const Definition definition([](nb::module_& module) {
  nb::class_<Calibration>(module, "Calibration",
                          "The statistics of one layer's input, from which its int8 form is made.", nb::is_final())
      .def("__init__", make_calibration, "channels"_a)
      .def_prop_ro("channels", &Calibration::channels)
      .def_prop_ro("rows", &Calibration::rows, "How many have been observed.")
      .def("observe", observe, "x"_a, nb::kw_only(), "gamma"_a = nb::none(), "beta"_a = nb::none(), "eps"_a = 1e-5,
           "Adds the rows of x [...,channels], after a LayerNorm if `gamma` and `beta` are given.")
      .def("quantize", quantize, "weight"_a, "bias"_a = nb::none(),
           "From a float weight [N,channels]: the NumPy arrays weight, bias, quant_scale, quant_offset and\n"
           "dequant_scale, under the names by which Layer and swin_ln_qkv_quant take them.");
});

}  // namespace
}  // namespace tilewright::python
