#include "tilewright/group_norm.h"

#include "volume.h"

namespace tilewright::python {
namespace {

/// [N,C,D,H,W]. NDC1HWC0 does not say how many of its channels are padding, so there they come from the norm's arrays.
Dims logical_shape_of(const Call& call, const Volumes& volumes, const Norm& norm) {
  const Dims& stored = volumes.input().desc().shape;
  const Format format = volumes.input_format();
  const Argument x = call.argument("x", {});
  if (format != Format::NCDHW && format != Format::NDHWC && format != Format::NDC1HWC0) {
    call.argument("layout", {}).fail("must be NCDHW, NDHWC or NDC1HWC0, got " + std::string(name_of(format)));
  }
  if (stored.size() != volume_rank + (is_blocked(format) ? 1 : 0)) {
    x.fail("must be a volume in " + std::string(name_of(format)) + ", got shape " + to_string(stored));
  }
  if (!is_blocked(format)) return logical_shape(format, stored);
  const auto with_channels = [&](std::int64_t count) {
    return Dims{stored[0], count, stored[1], stored[3], stored[4]};
  };
  if (norm.gamma) return with_channels(norm.gamma->element_count());
  if (norm.beta) return with_channels(norm.beta->element_count());
  if (norm.statistics && norm.statistics->rank() == 3) return with_channels(norm.statistics->shape[1]);
  x.fail("in NDC1HWC0 needs a weight, a bias or statistics of shape (N, C, 2) to tell its number of channels");
}

nb::object group_norm(nb::handle x, nb::handle num_groups, nb::handle weight, nb::handle bias, nb::handle eps,
                      nb::handle statistics, nb::handle activation, nb::handle residual, nb::handle layout,
                      nb::handle out_layout, nb::handle c0, nb::handle out_dtype, nb::handle out) {
  Call call("group_norm");
  Volumes volumes(call, x, layout, out_layout, c0);
  const NormInput norm = read_norm(
      call, volumes,
      {call.argument("num_groups", num_groups), call.argument("weight", weight), call.argument("bias", bias),
       call.argument("eps", eps), call.argument("statistics", statistics), call.argument("activation", activation)});
  const OptionalInput added = volumes.optional_input("residual", residual);
  const Dims shape = logical_shape_of(call, volumes, norm.norm);
  const BatchedOutput y = volumes.output(shape, out, out_dtype);

  const auto plan = call.plan<GroupNorm>(GroupNormConfig{.input = volumes.input().desc(),
                                                         .norm = norm.norm,
                                                         .residual = added.desc,
                                                         .output = y.tensor.desc(),
                                                         .input_format = volumes.input_format(),
                                                         .output_format = volumes.output_format(),
                                                         .shape = shape});
  call.run(plan, GroupNormArgs{volumes.input(), norm.args, added.tensor, y.tensor});
  return call.result(y.output);
}

const Definition definition([](nb::module_& module) {
  module.def("group_norm", group_norm, "x"_a, "num_groups"_a = nb::none(), "weight"_a = nb::none(),
             "bias"_a = nb::none(), "eps"_a = 1e-5, nb::kw_only(), "statistics"_a = nb::none(),
             "activation"_a = nb::none(), "residual"_a = nb::none(), "layout"_a = "NCDHW", "out_layout"_a = nb::none(),
             "c0"_a = nb::none(), "out_dtype"_a = nb::none(), "out"_a = nb::none(),
             "activation(GroupNorm(x) + residual) of a volume. Without `num_groups` it is InstanceNorm.\n\n"
             "`statistics`, as conv3d returns them, save a pass over `x`. `out` may be `x` or `residual`.");
});

}  // namespace
}  // namespace tilewright::python
