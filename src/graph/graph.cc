// Checks each node's arguments and infers its shape.
#include "tilewright/graph.h"

#include <cmath>

#include "core/tensor_checks.h"
#include "graph/draft.h"
#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/volume.h"
#include "tilewright/linear.h"
#include "tilewright/matmul.h"
#include "tilewright/pointwise.h"

namespace tilewright {
namespace {

using namespace detail;

void check_value(std::string_view name, const TensorDesc& desc) {
  check_desc(name, desc);
  check_float(name, desc);
  require(desc.device == Device::cpu, name, " must be on the CPU, got ", desc);
}

void check_tensor(std::string_view name, const ConstTensor& tensor) {
  check_value(name, tensor.desc());
  if (tensor.desc().element_count() > 0) check_address(name, tensor);
}

void check_vector(std::string_view name, const ConstTensor& tensor, Index channels) {
  if (!is_given(tensor)) return;
  check_tensor(name, tensor);
  check_shape(name, tensor.desc(), {channels});
}

/// Returns the channels.
Index check_volume(const TensorDesc& x) {
  require(x.rank() >= 2 && x.rank() <= 5, "x must be [N,C] and up to three spatial axes, got shape ", x.shape);
  return x.shape[1];
}

void check_scaling(const ConstTensor& gamma, const ConstTensor& beta, double eps, Index channels) {
  check_vector("gamma", gamma, channels);
  check_vector("beta", beta, channels);
  check_affine({}, {}, eps, channels);
}

/// A node of one operand, whose type it has.
Node unary(const Draft& draft, const Operation& operation, Value x, const Dims& shape) {
  const TensorDesc value(draft.desc_of(x).dtype, shape);
  check_desc("its result", value);
  return {operation, {draft.id_of(x)}, value};
}

Node unary(const Draft& draft, const Operation& operation, Value x) {
  return unary(draft, operation, x, draft.desc_of(x).shape);
}

Node convolution(const Draft& draft, Value x, const ConstTensor& weight, const ConvOptions& options, bool transposed) {
  const TensorDesc& input = draft.desc_of(x);
  check_spatial("x", input);
  check_tensor("weight", weight);
  require(weight.desc().rank() == input.rank(), "weight must have as many axes as x, got shapes ", weight.desc().shape,
          " and ", input.shape);
  const int axes = input.rank() - 2;
  const node::Convolve conv{
      .weight = {weight.data(), as_volume(weight.desc())},
      .bias = options.bias,
      .transposed = transposed,
      .stride = per_axis("stride", options.stride, axes, 1),
      .padding = {per_axis("padding", options.padding, axes, 0),
                  per_axis("padding_after", options.padding_after.value_or(options.padding), axes, 0)},
      .dilation = per_axis("dilation", options.dilation, axes, 1),
      .output_padding = per_axis("output_padding", options.output_padding, axes, 0),
      .groups = options.groups,
      .modes = {options.padding_mode, options.padding_mode, options.padding_mode},
      .algorithm = options.algorithm,
      .identity = options.identity};
  require(!transposed || (conv.padding.before == conv.padding.after && options.padding_mode == PadMode::constant),
          "a transposed convolution has no padding_after and no padding_mode");
  require(transposed || conv.output_padding == Size3(0), "only a transposed convolution has an output_padding");
  const Dims shape =
      transposed ? output_shape_of(transposed_config(conv, input, {})) : output_shape_of(conv_config(conv, input, {}));
  check_vector("bias", conv.bias, shape[1]);
  return unary(draft, conv, x, with_rank(shape, input.rank()));
}

Node normalization(const Draft& draft, Value x, const Normalization& norm) {
  const Index channels = check_volume(draft.desc_of(x));
  check_scaling(norm.gamma, norm.beta, norm.eps, channels);
  check_vector("mean", norm.mean, channels);
  check_vector("variance", norm.variance, channels);
  Node made = unary(draft, node::Pass{}, x);
  made.input_norm = norm;
  return made;
}

Node channel_norm(const Draft& draft, Value x, node::ChannelNorm norm) {
  const Dims& shape = draft.desc_of(x).shape;
  norm.axis = checked_axis(shape, norm.axis);
  check_scaling(norm.gamma.tensor, norm.beta.tensor, norm.eps, shape[norm.axis]);
  return unary(draft, norm, x);
}

Node constant_of(const ConstTensor& tensor) {
  return {node::Constant{{tensor}}, {}, {tensor.desc().dtype, tensor.desc().shape}};
}

}  // namespace

Graph::Graph() : draft_(std::make_unique<Draft>()) {}
Graph::Graph(const Graph& other) : draft_(std::make_unique<Draft>(*other.draft_)) {}

Graph& Graph::operator=(const Graph& other) {
  if (this != &other) *draft_ = *other.draft_;
  return *this;
}

Graph::~Graph() = default;

Value Graph::input(const TensorDesc& desc) {
  return draft_->add("input", [&] {
    check_value("the input", desc);
    draft_->nodes.inputs.push_back(desc);
    return Node{node::Input{desc, draft_->nodes.inputs.size() - 1}, {}, {desc.dtype, desc.shape}};
  });
}

void Graph::output(Value value, const TensorDesc& desc) {
  std::vector<GraphOutput>& outputs = draft_->nodes.outputs;
  const std::string name = "output " + std::to_string(outputs.size());
  draft_->attempt(draft_->owns(value) ? std::optional(draft_->id_of(value)) : std::nullopt, [&] {
    require(draft_->owns(value), name, " is a value that is not of this graph");
    check_value(name, desc);
    check_shape(name, desc, draft_->desc_of(value).shape);
    check_writable(name, desc);
    outputs.push_back({draft_->id_of(value), desc});
  });
}

void Graph::output(Value value, Order order) {
  const TensorDesc desc = draft_->owns(value) ? draft_->desc_of(value) : TensorDesc();
  output(value, order == Order::channels_last ? desc.channels_last() : desc);
}

Value Graph::constant(const ConstTensor& tensor) {
  return draft_->add("constant", [&] {
    check_tensor("the constant", tensor);
    return constant_of(tensor);
  });
}

Value Graph::conv(Value x, const ConstTensor& weight, const ConvOptions& options) {
  return draft_->add("conv", [&] { return convolution(*draft_, x, weight, options, false); });
}

Value Graph::conv_transpose(Value x, const ConstTensor& weight, const ConvOptions& options) {
  return draft_->add("conv_transpose", [&] { return convolution(*draft_, x, weight, options, true); });
}

Value Graph::linear(Value x, const ConstTensor& weight, const ConstTensor& bias) {
  return draft_->add("linear", [&] {
    Dims shape = draft_->desc_of(x).shape;
    const Index channels = check_volume(draft_->desc_of(x));
    const Dims& stored = weight.desc().shape;
    check_tensor("weight", weight);
    require(stored.size() == 2 && stored[1] == channels, "weight must have shape (Cout, ", channels, "), got ", stored);
    shape[1] = stored[0];
    check_vector("bias", bias, shape[1]);
    return unary(*draft_, node::Convolve{{weight.data(), as_volume(weight.desc())}, bias}, x, shape);
  });
}

Value Graph::layer(Value x, const Layer& layer) {
  return draft_->add("layer", [&] {
    return unary(*draft_, node::Apply{layer}, x, Linear::output_shape({.x = draft_->desc_of(x), .layer = layer}));
  });
}

Value Graph::swin_block(Value x, const SwinBlockConfig& config, const SwinBlockArgs& constants) {
  return draft_->add("swin_block", [&] {
    const node::Block block{config, constants};
    static_cast<void>(block.plan(draft_->desc_of(x), draft_->desc_of(x)));
    if (is_given(constants.bias)) check_tensor("bias", constants.bias);
    if (config.version2) {
      check_tensor("head_scales", constants.head_scales);
      check_tensor("norms", constants.norms);
    } else {
      require(!is_given(constants.head_scales) && !is_given(constants.norms),
              "only version 2 has head_scales and norms");
    }
    return unary(*draft_, block, x);
  });
}

Value Graph::matmul(Value a, Value b) {
  return draft_->add("matmul", [&] {
    Node made = unary(*draft_, node::Product{}, a, Matmul::output_shape({draft_->desc_of(a), draft_->desc_of(b)}));
    made.operands.push_back(draft_->id_of(b));
    return made;
  });
}

Value Graph::group_norm(Value x, std::int64_t groups, const ConstTensor& gamma, const ConstTensor& beta, double eps) {
  return draft_->add("group_norm", [&] {
    const Index channels = check_volume(draft_->desc_of(x));
    require(groups > 0 && channels % groups == 0, "groups must be positive and divide the ", channels,
            " channels, got ", groups);
    return normalization(*draft_, x, {groups, gamma, beta, eps});
  });
}

Value Graph::instance_norm(Value x, const ConstTensor& gamma, const ConstTensor& beta, double eps) {
  return draft_->add("instance_norm", [&] { return normalization(*draft_, x, {0, gamma, beta, eps}); });
}

Value Graph::batch_norm(Value x, const ConstTensor& mean, const ConstTensor& variance, const ConstTensor& gamma,
                        const ConstTensor& beta, double eps) {
  return draft_->add("batch_norm", [&] {
    require(is_given(mean) && is_given(variance), "it needs a mean and a variance");
    return normalization(*draft_, x, {0, gamma, beta, eps, mean, variance});
  });
}

Value Graph::layer_norm(Value x, const ConstTensor& gamma, const ConstTensor& beta, double eps, int axis) {
  return draft_->add("layer_norm", [&] { return channel_norm(*draft_, x, {false, axis, {gamma}, {beta}, eps}); });
}

Value Graph::rms_norm(Value x, const ConstTensor& gamma, const ConstTensor& beta, double eps, int axis) {
  return draft_->add("rms_norm", [&] { return channel_norm(*draft_, x, {true, axis, {gamma}, {beta}, eps}); });
}

Value Graph::softmax(Value x, int axis) {
  return draft_->add("softmax", [&] {
    checked_axis(draft_->desc_of(x).shape, axis);
    return unary(*draft_, node::Softmax{axis}, x);
  });
}

Value Graph::normalize(Value x, int axis, double eps) {
  return draft_->add("normalize", [&] {
    const Dims& shape = draft_->desc_of(x).shape;
    require(eps >= 0, "eps must not be negative, got ", eps);
    const Index channels = shape[checked_axis(shape, axis)];
    const auto count = static_cast<double>(std::max<Index>(1, channels));
    const Held gain = hold({static_cast<float>(1 / std::sqrt(count))}, {DType::f32, {channels}, {0}});
    return channel_norm(*draft_, x, {true, axis, gain, {}, eps * eps / count, true});
  });
}

Value Graph::activate(Value x, const Activation& activation) {
  return draft_->add("activate", [&] {
    check_activation(activation);
    Node made = unary(*draft_, node::Pass{}, x);
    made.activation = activation;
    return made;
  });
}

Value Graph::prelu(Value x, const ConstTensor& slopes) {
  return draft_->add("prelu", [&] {
    const TensorDesc input = draft_->desc_of(x);
    const Index channels = check_volume(input);
    check_tensor("slopes", slopes);
    TensorDesc spread = slopes.desc();
    require(spread.shape == Dims{1} || spread.shape == Dims{channels}, "slopes must have shape (1,) or (", channels,
            ",), got ", spread.shape);
    for (int axis = 2; axis < input.rank(); ++axis) {
      spread.shape.push_back(1);
      spread.strides.push_back(0);
    }
    Node made = unary(*draft_, node::Combine{BinaryOp::prelu}, x);
    made.operands.push_back(draft_->id_of(constant({slopes.data(), spread})));
    return made;
  });
}

Value Graph::combine(BinaryOp op, Value a, Value b) {
  return draft_->add(name_of(op), [&] {
    require(!name_of(op).empty(), "unknown operation ", static_cast<int>(op));
    const TensorDesc& first = draft_->desc_of(a);
    const TensorDesc& second = draft_->desc_of(b);
    if (op == BinaryOp::add && first == second) {
      Node made = unary(*draft_, node::Pass{}, a);
      made.residual = draft_->id_of(b);
      return made;
    }
    Node made = unary(*draft_, node::Combine{op}, a, Pointwise::output_shape({first, second}));
    made.operands.push_back(draft_->id_of(b));
    return made;
  });
}

Value Graph::resample(Value x, const Resampling& resampling) {
  return draft_->add(kind_of(resampling), [&] {
    return unary(*draft_, node::Resample{resampling}, x, Resample::output_shape({draft_->desc_of(x), resampling}));
  });
}

Value Graph::concatenate(const std::vector<Value>& parts, int axis) {
  return draft_->add("concatenate", [&] {
    require(!parts.empty(), "it needs at least one part");
    const TensorDesc& first = draft_->desc_of(parts[0]);
    const int along = checked_axis(first.shape, axis);
    Dims shape = first.shape;
    Index total = 0;
    for (const Value part : parts) {
      const TensorDesc& desc = draft_->desc_of(part);
      if (along < desc.rank()) shape[along] = desc.shape[along];
      require_type(desc.dtype == first.dtype, "the parts must be of one type, got ", first.dtype, " and ", desc.dtype);
      require(desc.shape == shape, "the parts may differ only ",
              along == 1 ? "in their channels" : join("on axis ", axis), ", got shapes ", first.shape, " and ",
              desc.shape);
      total = checked_add(total, shape[along]);
    }
    shape[along] = total;
    Node made = unary(*draft_, node::Concatenate{along}, parts[0], shape);
    for (const Value part : std::span(parts).subspan(1)) made.operands.push_back(draft_->id_of(part));
    return made;
  });
}

Value Graph::name(Value value, std::string text) {
  draft_->attempt({}, [&] { require(draft_->owns(value), "'", text, "' names a value that is not of this graph"); });
  if (draft_->owns(value)) draft_->nodes.all[draft_->id_of(value)].name = std::move(text);
  return value;
}

TensorDesc Graph::desc(Value value) const {
  return named("graph", [&] {
    draft_->throw_any_fault();
    require(draft_->owns(value), "the value is not of this graph");
    return draft_->desc_of(value);
  });
}

}  // namespace tilewright
