#include "call.h"
#include "tilewright/accumulate.h"
#include "tilewright/zoom.h"

namespace tilewright::python {
namespace {

Interpolation read_method(Call& call, nb::handle value) {
  const std::string_view text = call.text("method", value);
  if (text == "nearest") return Interpolation::nearest;
  if (text == "nearest-floor") return Interpolation::nearest_floor;
  if (text == "linear") return Interpolation::linear;
  if (text == "cubic") return Interpolation::cubic;
  call.argument("method", value)
      .fail("must be 'nearest', 'nearest-floor', 'linear' or 'cubic', got '" + std::string(text) + "'");
}

ZoomGrid read_grid(Call& call, nb::handle method, nb::handle align_corners, nb::handle part) {
  ZoomGrid grid{.align_corners = call.flag("align_corners", align_corners)};
  if (nb::isinstance<nb::str>(method)) {
    grid.methods.fill(read_method(call, method));
  } else {
    const nb::tuple each = call.items(method);
    if (each.size() != 3) call.argument("method", method).fail_type("a name, or three of them");
    for (std::size_t axis = 0; axis < 3; ++axis) grid.methods[axis] = read_method(call, each[axis]);
  }
  if (call.given(part)) {
    const Dims numbers = call.per_axis("part", part, 4);
    grid.part = {numbers[0], numbers[1], numbers[2], numbers[3]};
  }
  return grid;
}

/// `fresh` has any axes that come before those of `size`.
Output read_output(Call& call, DType dtype, Dims fresh, nb::handle size, nb::handle out, nb::handle out_dtype) {
  for (const std::int64_t extent : call.per_axis("size", size, 3)) {
    if (extent < 0 || extent > max_zoom_extent)
      call.argument("size", size)
          .fail("must be from 0 to " + std::to_string(max_zoom_extent) + ", got " + to_text(size));
    fresh.push_back(extent);
  }
  Output output = call.output(out, {dtype, fresh}, out_dtype);
  if (output.desc().shape != fresh)
    call.argument("out", out).fail("must have shape " + to_string(fresh) + ", got " + to_string(output.desc().shape));
  return output;
}

nb::object zoom(nb::handle x, nb::handle size, nb::handle method, nb::handle align_corners, nb::handle part,
                nb::handle out_dtype, nb::handle out) {
  Call call("zoom");
  const ConstTensor input = call.input("x", x);
  const TensorDesc& desc = input.desc();
  const ZoomGrid grid = read_grid(call, method, align_corners, part);
  const Output y = read_output(call, desc.dtype, desc.rank() == 4 ? Dims{desc.shape[0]} : Dims(), size, out, out_dtype);
  call.run(call.plan<Zoom>(ZoomConfig{desc, y.desc(), grid}), ZoomArgs{input, y.tensor});
  return call.result(y);
}

nb::object zoom_labels(nb::handle scores, nb::handle size, nb::handle method, nb::handle align_corners,
                       nb::handle labels, nb::handle regions, nb::handle part, nb::handle out_dtype, nb::handle out) {
  Call call("zoom_labels");
  const ConstTensor input = call.input("scores", scores);
  ZoomLabelsConfig config{.input = input.desc(),
                          .grid = read_grid(call, method, align_corners, part),
                          .regions = call.flag("regions", regions)};
  if (call.given(labels)) {
    for (const nb::handle label : call.items(labels)) config.labels.push_back(call.integer("labels", label));
    if (config.labels.empty()) call.argument("labels", labels).fail_type("a list with a label for each class");
  }
  const std::int64_t last_class = config.input.rank() > 0 ? config.input.shape[0] - 1 : 0;
  const auto [least, most] =
      config.labels.empty() ? std::ranges::minmax({std::int64_t{0}, last_class}) : std::ranges::minmax(config.labels);
  const DType narrowest = least < 0 || most > 0xFFFF ? DType::i32 : (most > 0xFF ? DType::u16 : DType::u8);
  const Output y = read_output(call, narrowest, {}, size, out, out_dtype);
  config.output = y.desc();
  call.run(call.plan<ZoomLabels>(config), ZoomArgs{input, y.tensor});
  return call.result(y);
}

nb::object accumulate(nb::handle sums, nb::handle patch, nb::handle weights) {
  Call call("accumulate");
  if (sums.is_none()) call.argument("sums", sums).fail_type("an array");
  const ConstTensor added = call.input("patch", patch);
  const ConstTensor factors = call.input("weights", weights);
  const Output y = call.output(sums, added.desc(), nb::none(), "sums");
  call.run(call.plan<Accumulate>(AccumulateConfig{added.desc(), factors.desc(), y.desc()}),
           AccumulateArgs{added, factors, y.tensor});
  return call.result(y);
}

const Definition definition([](nb::module_& module) {
  const auto none = nb::none();
  module.def(
      "zoom", zoom, "x"_a, "size"_a, "method"_a = "linear", "align_corners"_a = false, nb::kw_only(), "part"_a = none,
      "out_dtype"_a = none, "out"_a = none,
      "Resamples [D, H, W] or [C, D, H, W] to `size`, as scipy.ndimage.zoom does with mode 'nearest'.\n\n"
      "`method` is 'nearest', 'nearest-floor', 'linear' or 'cubic', or one for each axis. The first two also take\n"
      "integers. `part` says that the arrays are some slices of larger ones. It is the input's first slice and\n"
      "whole depth, and then the output's.");
  module.def(
      "zoom_labels", zoom_labels, "scores"_a, "size"_a, "method"_a = "linear", "align_corners"_a = false, nb::kw_only(),
      "labels"_a = none, "regions"_a = false, "part"_a = none, "out_dtype"_a = none, "out"_a = none,
      "zoom(scores, size).argmax(0), without the zoomed scores, in the narrowest type that holds the labels.\n\n"
      "`labels` has one for each class. With `regions`, a voxel gets the label of the last class whose score is\n"
      "positive, or else 0.");
  module.def("accumulate", accumulate, "sums"_a, "patch"_a, "weights"_a,
             "sums += patch * weights, in float32 and with no temporary array. The weights broadcast. Returns `sums`.");
});

}  // namespace
}  // namespace tilewright::python
