#include "tilewright/conv_transpose3d.h"

#include "activation.h"
#include "volume.h"

namespace tilewright::python {
namespace {

nb::object conv_transpose3d(nb::handle x, nb::handle weight, nb::handle bias, nb::handle stride, nb::handle padding,
                            nb::handle output_padding, nb::handle groups, nb::handle dilation, nb::handle activation,
                            nb::handle layout, nb::handle out_layout, nb::handle algorithm, nb::handle c0,
                            nb::handle out_dtype, nb::handle out) {
  Call call("conv_transpose3d");
  Volumes volumes(call, x, layout, out_layout, c0);
  const ConstTensor filters = call.input("weight", weight);
  const OptionalInput added = call.optional_input("bias", bias);
  ConvTranspose3dConfig config{.input = volumes.input().desc(),
                               .weight = filters.desc(),
                               .bias = added.desc,
                               .stride = read_size3(call, "stride", stride),
                               .padding = read_size3(call, "padding", padding),
                               .output_padding = read_size3(call, "output_padding", output_padding),
                               .dilation = read_size3(call, "dilation", dilation),
                               .groups = call.integer("groups", groups),
                               .input_format = volumes.input_format(),
                               .output_format = volumes.output_format(),
                               .activation = read_activation(call, "activation", activation),
                               .algorithm = read_algorithm(call, algorithm)};
  const BatchedOutput y = volumes.output(ConvTranspose3d::output_shape(config), out, out_dtype);
  config.output = y.tensor.desc();

  const auto plan = call.plan<ConvTranspose3d>(config);
  call.run(plan, ConvTranspose3dArgs{volumes.input(), call.weight(plan, weight, filters), added.tensor, y.tensor});
  return call.result(y.output);
}

const Definition definition([](nb::module_& module) {
  module.def("conv_transpose3d", conv_transpose3d, "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
             "padding"_a = 0, "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1, nb::kw_only(),
             "activation"_a = nb::none(), "layout"_a = "NCDHW", "out_layout"_a = nb::none(), "algorithm"_a = "auto",
             "c0"_a = nb::none(), "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "Transposed 3-D convolution, with the argument meanings of torch.nn.functional.conv_transpose3d.\n\n"
             "`weight` is [Cin,Cout/groups,kD,kH,kW]. The keyword arguments are as in conv3d.");
});

}  // namespace
}  // namespace tilewright::python
