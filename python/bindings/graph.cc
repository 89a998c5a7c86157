#include "graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "activation.h"
#include "volume.h"

namespace tilewright::python {
namespace {

using nb::handle;

Sizes read_sizes(Call& call, const char* name, handle value) {
  return call.items(value).empty() ? Sizes(call.integer(name, value)) : Sizes(call.dims(name, value));
}

/// One number, or for each axis a number or a pair.
std::pair<Sizes, Sizes> read_sides(Call& call, handle value) {
  const nb::tuple axes = call.items(value);
  if (axes.empty()) return {call.integer("padding", value), call.integer("padding", value)};
  call.argument("padding", value).check_rank(axes.size());
  Dims before;
  Dims after;
  for (const handle axis : axes) {
    const Dims pair = call.per_axis("padding", axis, 2);
    before.push_back(pair[0]);
    after.push_back(pair[1]);
  }
  return {before, after};
}

PadMode read_pad_mode(Call& call, const char* name, handle value) {
  const std::string_view text = call.text(name, value);
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    if (text == name_of(mode) || text == "zeros") return mode;
  }
  call.argument(name, value)
      .fail("must be 'constant' (or 'zeros'), 'reflect', 'replicate' or 'circular', got '" + std::string(text) + "'");
}

ResizeMode read_resize_mode(Call& call, handle value) {
  const std::string_view text = call.text("mode", value);
  if (text == "nearest") return ResizeMode::nearest;
  if (text == "nearest-exact") return ResizeMode::nearest_exact;
  if (text == "linear" || text == "bilinear" || text == "trilinear") return ResizeMode::linear;
  call.argument("mode", value).fail("must be 'nearest', 'nearest-exact' or 'linear', got '" + std::string(text) + "'");
}

Value input(OwningGraph& self, handle like, handle dtype) {
  Call call("input");
  const bool is_shape = nb::isinstance<nb::tuple>(like) || nb::isinstance<nb::list>(like);
  TensorDesc desc = is_shape ? TensorDesc(DType::f32, call.dims("like", like)) : call.input("like", like).desc();
  if (!dtype.is_none()) desc.dtype = import_dtype(call.argument("dtype", dtype));
  if (!std::exchange(self.has_inputs, true)) self.channels_last = has_channels_last(desc);
  return self.graph.input(desc);
}

void output(OwningGraph& self, Value value, handle like) {
  if (!like.is_none()) return self.graph.output(value, Call("output").input("like", like).desc());
  self.graph.output(value, self.channels_last ? Graph::Order::channels_last : Graph::Order::row_major);
}

ConvOptions conv_options(OwningGraph& self, Call& call, handle weight, handle bias, handle stride, handle dilation,
                         handle groups, handle algorithm, const std::optional<nb::bytes>& identity) {
  ConvOptions options{.bias = self.keep(call, "bias", bias),
                      .stride = read_sizes(call, "stride", stride),
                      .dilation = read_sizes(call, "dilation", dilation),
                      .groups = call.integer("groups", groups),
                      .algorithm = read_algorithm(call, algorithm)};
  if (Constant* constant = as_constant(weight)) options.identity = constant->identity();
  if (identity) {
    if (identity->size() != sizeof(Fingerprint)) call.argument("identity", *identity).fail("must have 16 bytes");
    std::memcpy(&options.identity.emplace(), identity->data(), sizeof(Fingerprint));
  }
  return options;
}

Value conv(OwningGraph& self, Value x, handle weight, handle bias, handle stride, handle padding, handle dilation,
           handle groups, handle padding_mode, handle algorithm, const std::optional<nb::bytes>& identity) {
  Call call("conv");
  ConvOptions options = conv_options(self, call, weight, bias, stride, dilation, groups, algorithm, identity);
  std::tie(options.padding, options.padding_after) = read_sides(call, padding);
  options.padding_mode = read_pad_mode(call, "padding_mode", padding_mode);
  return self.graph.conv(x, self.keep(call, "weight", weight), options);
}

Value conv_transpose(OwningGraph& self, Value x, handle weight, handle bias, handle stride, handle padding,
                     handle output_padding, handle groups, handle dilation, handle algorithm,
                     const std::optional<nb::bytes>& identity) {
  Call call("conv_transpose");
  ConvOptions options = conv_options(self, call, weight, bias, stride, dilation, groups, algorithm, identity);
  options.padding = read_sizes(call, "padding", padding);
  options.output_padding = read_sizes(call, "output_padding", output_padding);
  return self.graph.conv_transpose(x, self.keep(call, "weight", weight), options);
}

Value linear(OwningGraph& self, Value x, handle weight, handle bias) {
  Call call("linear");
  return self.graph.linear(x, self.keep(call, "weight", weight), self.keep(call, "bias", bias));
}

Value group_norm(OwningGraph& self, Value x, handle num_groups, handle weight, handle bias, double eps) {
  Call call("group_norm");
  const ConstTensor gamma = self.keep(call, "weight", weight);
  const ConstTensor beta = self.keep(call, "bias", bias);
  if (num_groups.is_none()) return self.graph.instance_norm(x, gamma, beta, eps);
  return self.graph.group_norm(x, call.integer("num_groups", num_groups), gamma, beta, eps);
}

Value batch_norm(OwningGraph& self, Value x, handle mean, handle variance, handle weight, handle bias, double eps) {
  Call call("batch_norm");
  return self.graph.batch_norm(x, self.keep(call, "mean", mean), self.keep(call, "variance", variance),
                               self.keep(call, "weight", weight), self.keep(call, "bias", bias), eps);
}

template <bool rms>
Value channel_norm(OwningGraph& self, Value x, handle weight, handle bias, double eps, int axis) {
  Call call(rms ? "rms_norm" : "layer_norm");
  return (self.graph.*(rms ? &Graph::rms_norm : &Graph::layer_norm))(x, self.keep(call, "weight", weight),
                                                                     self.keep(call, "bias", bias), eps, axis);
}

Pooling pooling(Call& call, PoolKind kind, handle kernel, handle stride, handle padding, handle ceil_mode) {
  return {.kind = kind,
          .kernel = read_sizes(call, "kernel_size", kernel),
          .stride = read_sizes(call, "stride", stride.is_none() ? kernel : stride),
          .padding = read_sizes(call, "padding", padding),
          .ceil_mode = call.flag("ceil_mode", ceil_mode)};
}

Value max_pool(OwningGraph& self, Value x, handle kernel, handle stride, handle padding, handle dilation,
               handle ceil_mode) {
  Call call("max_pool");
  Pooling how = pooling(call, PoolKind::max, kernel, stride, padding, ceil_mode);
  how.dilation = read_sizes(call, "dilation", dilation);
  return self.graph.pool(x, how);
}

Value avg_pool(OwningGraph& self, Value x, handle kernel, handle stride, handle padding, handle ceil_mode,
               handle count_include_pad) {
  Call call("avg_pool");
  Pooling how = pooling(call, PoolKind::average, kernel, stride, padding, ceil_mode);
  how.counts_padding = call.flag("count_include_pad", count_include_pad);
  return self.graph.pool(x, how);
}

template <PoolKind kind>
Value adaptive_pool(OwningGraph& self, Value x, handle size) {
  Call call("adaptive_pool");
  return self.graph.adaptive_pool(x, {kind, read_sizes(call, "size", size)});
}

Value resize(OwningGraph& self, Value x, handle size, handle mode, handle align_corners) {
  Call call("resize");
  return self.graph.resize(
      x, {read_resize_mode(call, mode), read_sizes(call, "size", size), call.flag("align_corners", align_corners)});
}

Value pad(OwningGraph& self, Value x, handle padding, handle mode, double value) {
  Call call("pad");
  const auto [before, after] = read_sides(call, padding);
  return self.graph.pad(x, {before, after, read_pad_mode(call, "mode", mode), static_cast<float>(value)});
}

Value constant(OwningGraph& self, handle array) {
  Call call("constant");
  return self.graph.constant(self.keep(call, "array", array));
}

Value activate(OwningGraph& self, Value x, handle activation) {
  Call call("activate");
  return self.graph.activate(x, read_activation(call, "activation", activation));
}

Value prelu(OwningGraph& self, Value x, handle weight) {
  Call call("prelu");
  return self.graph.prelu(x, self.keep(call, "weight", weight));
}

Value slice(OwningGraph& self, Value x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
  return self.graph.slice(x, axis, {start, stop}, step);
}

template <Value (Graph::*method)(Value, const Dims&)>
Value view(OwningGraph& self, Value x, handle dims) {
  return (self.graph.*method)(x, Call("graph").dims("dims", dims));
}

template <BinaryOp op>
Value combine(OwningGraph& self, Value a, Value b) {
  return self.graph.combine(op, a, b);
}

const Definition definition([](nb::module_& module) {
  const nb::class_<Value> value(module, "Value", "The result of one node of a Graph.", nb::is_final());
  const auto none = nb::none();
  nb::class_<OwningGraph> graph(
      module, "Graph",
      "A network as its layers are written, for Network to plan. Each method adds a node.\n\n"
      "Values are [N, C, ...], and arguments mean what they do in torch.nn.functional. Weights are copied,\n"
      "unless `borrow` promises that they stay as they are.",
      nb::is_final());
  define_layer(graph);
  define_swin_block(graph);
  graph
      .def(
          "__init__", [](OwningGraph* self, bool borrow) { new (self) OwningGraph{borrow}; }, nb::kw_only(),
          "borrow"_a = false)
      .def("input", input, "like"_a, "dtype"_a = none,
           "An input with the type, shape and strides of an array, or a row-major one of a shape.")
      .def("output", output, "value"_a, "like"_a = none,
           "`like` gives a type and strides. Otherwise it is channels-last if the first input is.")
      .def("constant", constant, "array"_a)
      .def("conv", conv, "x"_a, "weight"_a, "bias"_a = none, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
           "groups"_a = 1, nb::kw_only(), "padding_mode"_a = "zeros", "algorithm"_a = "auto", "identity"_a = none,
           "Over one to three axes. `identity` is 16 bytes that stand for the weight's values in a WeightStore.")
      .def("conv_transpose", conv_transpose, "x"_a, "weight"_a, "bias"_a = none, "stride"_a = 1, "padding"_a = 0,
           "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1, nb::kw_only(), "algorithm"_a = "auto",
           "identity"_a = none)
      .def("linear", linear, "x"_a, "weight"_a, "bias"_a = none, "Over axis 1.")
      .def("group_norm", group_norm, "x"_a, "num_groups"_a = none, "weight"_a = none, "bias"_a = none, "eps"_a = 1e-5,
           "Without `num_groups` it is InstanceNorm.")
      .def("batch_norm", batch_norm, "x"_a, "mean"_a, "variance"_a, "weight"_a = none, "bias"_a = none, "eps"_a = 1e-5)
      .def("layer_norm", channel_norm<false>, "x"_a, "weight"_a = none, "bias"_a = none, "eps"_a = 1e-5, "axis"_a = 1)
      .def("rms_norm", channel_norm<true>, "x"_a, "weight"_a = none, "bias"_a = none, "eps"_a = 1e-5, "axis"_a = 1)
      .def(
          "softmax", [](OwningGraph& self, Value x, int axis) { return self.graph.softmax(x, axis); }, "x"_a,
          "axis"_a = 1)
      .def("activate", activate, "x"_a, "activation"_a.none())
      .def(
          "matmul", [](OwningGraph& self, Value a, Value b) { return self.graph.matmul(a, b); }, "a"_a, "b"_a)
      .def("prelu", prelu, "x"_a, "weight"_a)
      .def("add", combine<BinaryOp::add>, "a"_a, "b"_a)
      .def("subtract", combine<BinaryOp::subtract>, "a"_a, "b"_a)
      .def("multiply", combine<BinaryOp::multiply>, "a"_a, "b"_a)
      .def("divide", combine<BinaryOp::divide>, "a"_a, "b"_a)
      .def("max_pool", max_pool, "x"_a, "kernel_size"_a, "stride"_a = none, "padding"_a = 0, "dilation"_a = 1,
           "ceil_mode"_a = false)
      .def("avg_pool", avg_pool, "x"_a, "kernel_size"_a, "stride"_a = none, "padding"_a = 0, "ceil_mode"_a = false,
           "count_include_pad"_a = true)
      .def("adaptive_max_pool", adaptive_pool<PoolKind::max>, "x"_a, "size"_a)
      .def("adaptive_avg_pool", adaptive_pool<PoolKind::average>, "x"_a, "size"_a)
      .def("resize", resize, "x"_a, "size"_a, "mode"_a = "nearest", "align_corners"_a = false)
      .def("pad", pad, "x"_a, "padding"_a, "mode"_a = "constant", "value"_a = 0.0,
           "`padding` has a number or a pair for each spatial axis, outermost first.")
      .def(
          "concatenate",
          [](OwningGraph& self, const std::vector<Value>& parts, int axis) {
            return self.graph.concatenate(parts, axis);
          },
          "parts"_a, "axis"_a = 1)
      .def("slice", slice, "x"_a, "axis"_a, "start"_a, "stop"_a, "step"_a = 1, "The bounds lie within the axis.")
      .def("permute", view<&Graph::permute>, "x"_a, "dims"_a)
      .def("reshape", view<&Graph::reshape>, "x"_a, "dims"_a)
      .def("expand", view<&Graph::expand>, "x"_a, "dims"_a, "Repeats axes of extent 1, to give this shape.")
      .def(
          "normalize",
          [](OwningGraph& self, Value x, int axis, double eps) { return self.graph.normalize(x, axis, eps); }, "x"_a,
          "axis"_a = 1, "eps"_a = 1e-12)
      .def(
          "name",
          [](OwningGraph& self, Value named, std::string text) { return self.graph.name(named, std::move(text)); },
          "value"_a, "text"_a, "Names a node in errors and steps, and returns its value.")
      .def(
          "shape", [](const OwningGraph& self, Value of) { return to_tuple(self.graph.desc(of).shape); }, "value"_a,
          "Raises if the graph has a faulty node.");
});

}  // namespace

ConstTensor OwningGraph::keep(Call& call, const char* name, nb::handle value) {
  if (value.is_none()) return {};
  const Argument argument = call.argument(name, value);
  const Constant* given = as_constant(value);
  const Array array =
      given != nullptr ? given->array() : (borrows ? import_array(argument, Access::read) : Constant(argument).array());
  if (borrows) arrays.push_back(nb::borrow(value));
  arrays.push_back(array.lease);
  return array.tensor;
}

}  // namespace tilewright::python
