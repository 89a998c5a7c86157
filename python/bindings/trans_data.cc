#include "tilewright/trans_data.h"

#include "blocked.h"
#include "call.h"

namespace tilewright::python {
namespace {

/// The shape of a new result.
Dims result_shape(const Call& call, const TransDataConfig& config, std::optional<std::int64_t> c0) {
  if (!config.shape && is_blocked(config.input_format)) {
    call.argument("shape", {})
        .fail("(the logical one) is needed to unpack " + std::string(name_of(config.input_format)));
  }
  const bool grouped = config.output_format == Format::FRACTAL_Z || config.output_format == Format::FRACTAL_Z_3D;
  try {
    const Dims logical = config.shape ? *config.shape : logical_shape(config.input_format, config.input.shape);
    return stored_shape(config.output_format, logical, c0.value_or(default_c0(config.input.dtype)),
                        grouped ? config.groups : 1);
  } catch (const Error& error) {
    throw Error(std::string("trans_data: ") + error.what(), error.kind());
  }
}

nb::object trans_data(nb::handle x, nb::handle src, nb::handle dst, nb::handle shape, nb::handle c0, nb::handle groups,
                      nb::handle out) {
  Call call("trans_data");
  const ConstTensor input = call.input("x", x);
  TransDataConfig config{.input = input.desc(),
                         .input_format = call.format("src", src),
                         .output_format = call.format("dst", dst),
                         .shape = call.optional_dims("shape", shape),
                         .groups = call.integer("groups", groups)};
  const std::optional<std::int64_t> block = call.optional_integer("c0", c0);
  const Output output =
      call.output(out, {input.desc().dtype, out.is_none() ? result_shape(call, config, block) : Dims()});
  config.output = output.desc();
  if (is_blocked(config.output_format)) {
    check_c0(call, block, "out", config.output);
  } else if (is_blocked(config.input_format)) {
    check_c0(call, block, "x", config.input);
  }
  call.run(call.plan<TransData>(config), TransDataArgs{input, output.tensor});
  return call.result(output);
}

const Definition definition([](nb::module_& module) {
  module.def("trans_data", trans_data, "x"_a, "src"_a, "dst"_a, nb::kw_only(), "shape"_a = nb::none(),
             "c0"_a = nb::none(), "groups"_a = 1, "out"_a = nb::none(),
             "Copies `x`, bit for bit, from the format `src` to the format `dst`. Padding is written as zero.\n\n"
             "`shape` is the logical, channels-first shape, which a blocked `src` has lost. `c0` is the channel block\n"
             "of a blocked `dst`: by default 32 for 1-byte types, otherwise 16.");
});

}  // namespace
}  // namespace tilewright::python
