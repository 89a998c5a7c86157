// Activations, arithmetic, norms and products.
#include <cmath>

#include "translation.h"

namespace tilewright::onnx {
namespace {

using Kind = Activation::Kind;

template <Kind kind>
void activate(Translation& t, const Node& node) {
  t.give(node, t.graph.activate(t.value(node, 0), {kind, node.attribute("alpha", Activation(kind).slope)}));
}

void check_alpha(const Model& /*model*/, const Node& node) {
  require(std::isfinite(node.attribute("alpha", 0.0F)), "its alpha is not finite");
}

void check_gelu(const Model& /*model*/, const Node& node) {
  require(node.text("approximate", "none") == "none", "it is the approximation");
}

void check_hardsigmoid(const Model& /*model*/, const Node& node) {
  require(std::abs(node.attribute("alpha", 0.2F) - 1.0F / 6) < 1e-7F && node.attribute("beta", 0.5F) == 0.5F,
          "its alpha is not 1/6, or its beta not 1/2");
}

float bound(const Model& model, const Node& node, std::size_t input, float otherwise) {
  if (!node.has(input)) return otherwise;
  require(model.input(node, input).count() == 1, "a parameter is no scalar");
  return model.input(node, input).floats()[0];
}

void check_clip(const Model& model, const Node& node) {
  require(bound(model, node, 1, -1) == 0 && bound(model, node, 2, -1) == 6, "its bounds are not 0 and 6");
}

template <BinaryOp op>
void combine(Translation& t, const Node& node) {
  t.give(node, t.graph.combine(op, t.value(node, 0), t.value(node, 1)));
}

void prelu(Translation& t, const Node& node) {
  const ValueInfo& slopes = t.model.input(node, 1);
  if (!slopes.is_constant || slopes.count() != 1 || !std::isfinite(slopes.floats()[0]) ||
      slopes.shape->size() > t.shape_of(t.value(node, 0)).size())
    return combine<BinaryOp::prelu>(t, node);
  t.give(node, t.graph.activate(t.value(node, 0), {Kind::leaky_relu, slopes.floats()[0]}));
}

double epsilon_of(const Node& node) { return node.attribute("epsilon", 1e-5F); }

void check_norm(const Model& /*model*/, const Node& node) {
  require(epsilon_of(node) > 1e-30 && std::isfinite(epsilon_of(node)), "its epsilon is not positive");
  require(node.integer("training_mode", 0) == 0 && node.integer("spatial", 1) == 1,
          "it is not the usual one for inference");
  require(node.integer("stash_type", 1) == 1, "it does not compute in float32");
}

/// Gives norm(x), with x as a volume.
template <class Norm>
void over_space(Translation& t, const Node& node, const Norm& norm) {
  const Value x = t.value(node, 0);
  const Integers shape = t.shape_of(x);
  require(!shape.empty(), "its input has no axis");
  const Integers volume = shape.size() == 1 ? Integers{shape[0], 1} : (shape.size() > 5 ? around(shape, 1, 2) : shape);
  t.give(node, t.reshape(norm(t.reshape(x, volume)), shape));
}

void batch_norm(Translation& t, const Node& node) {
  over_space(t, node, [&](Value x) {
    return t.graph.batch_norm(x, t.constant(node, 3), t.constant(node, 4), t.constant(node, 1), t.constant(node, 2),
                              epsilon_of(node));
  });
}

void instance_norm(Translation& t, const Node& node) {
  over_space(t, node, [&](Value x) {
    return t.graph.instance_norm(x, t.constant(node, 1), t.constant(node, 2), epsilon_of(node));
  });
}

void group_norm(Translation& t, const Node& node) {
  over_space(t, node, [&](Value x) {
    return t.graph.group_norm(x, node.integer("num_groups", 1), t.constant(node, 1), t.constant(node, 2),
                              epsilon_of(node));
  });
}

/// Gives function(x, axis), on a view that joins all axes from the node's on if `joins`.
template <class Function>
void along_axis(Translation& t, const Node& node, std::int64_t usual, bool joins, const Function& function) {
  const Value x = t.value(node, 0);
  const Integers shape = t.shape_of(x);
  const std::size_t axis = axis_of(node.integer("axis", usual), shape.size());
  if (!joins || axis + 1 == shape.size()) return t.give(node, function(x, static_cast<int>(axis)));
  t.give(node, t.reshape(function(t.reshape(x, around(shape, axis, shape.size())), 1), shape));
}

void softmax(Translation& t, const Node& node) {
  const bool is_old = node.version < 13;
  along_axis(t, node, is_old ? 1 : -1, is_old, [&](Value x, int axis) { return t.graph.softmax(x, axis); });
}

void check_layer_norm(const Model& model, const Node& node) {
  check_norm(model, node);
  const std::optional<Integers>& shape = model.input(node, 0).shape;
  const std::int64_t axis = node.integer("axis", -1);
  for (std::size_t input = 1; input < 3; ++input) {
    if (!node.has(input)) continue;
    const Integers& own = *model.input(node, input).shape;
    // Where the input's extent is not known, one of 1 might be meant to broadcast.
    const bool is_whole =
        shape && shape->back() >= 0
            ? own == Integers(shape->begin() + static_cast<std::ptrdiff_t>(axis_of(axis, shape->size())), shape->end())
            : axis == -1 && own.size() == 1 && own[0] > 1;
    require(is_whole, "its scale or bias may have to broadcast");
  }
}

void layer_norm(Translation& t, const Node& node) {
  const auto flat = [&](std::size_t input) {
    const ConstTensor tensor = t.constant(node, input);
    return node.has(input) ? ConstTensor(tensor.data(), {DType::f32, {tensor.desc().element_count()}}) : tensor;
  };
  along_axis(t, node, -1, true,
             [&](Value x, int axis) { return t.graph.layer_norm(x, flat(1), flat(2), epsilon_of(node), axis); });
}

/// x @ weight.T + bias, over the last axis.
Value linear(Translation& t, const Node& node, Value x, const ConstTensor& weight, const ConstTensor& bias) {
  Integers shape = t.shape_of(x);
  require(!shape.empty(), "its input has no axis");
  const Integers rows = around(shape, shape.size() - 1, shape.size());
  // Only a batch may be empty.
  const Value channels_last = t.graph.permute(
      t.reshape(x, {std::min<std::int64_t>(rows[0], 1), std::max<std::int64_t>(rows[0], 1), rows[1]}), {0, 2, 1});
  shape.back() = weight.desc().shape[0];
  const Value y = t.graph.name(t.graph.linear(channels_last, weight, bias), node.name);
  return t.reshape(t.graph.permute(y, {0, 2, 1}), shape);
}

/// The second input as a linear layer's weight, if it can be one.
std::optional<ConstTensor> weight_of(const Translation& t, const Node& node) {
  const ValueInfo& b = t.model.input(node, 1);
  if (!b.is_constant || b.shape->size() != 2 || b.count() == 0) return {};
  const TensorDesc desc = b.tensor().desc();
  return ConstTensor(b.data.get(), node.integer("transB", 0) != 0 ? desc : desc.permuted({1, 0}));
}

void matmul(Translation& t, const Node& node) {
  if (const auto weight = weight_of(t, node))
    return t.give(node, linear(t, node, t.value(node, 0), *weight, t.constant(node, 2)));
  const Value product = t.graph.name(t.graph.matmul(t.value(node, 0), t.value(node, 1)), node.name);
  t.give(node, node.has(2) ? t.graph.add(product, t.value(node, 2)) : product);
}

void gemm(Translation& t, const Node& node) {
  const auto operand = [&](std::size_t input, const char* flag) {
    return node.integer(flag, 0) != 0 ? t.graph.permute(t.value(node, input), {1, 0}) : t.value(node, input);
  };
  const auto times = [&](Value x, float factor) {
    return factor == 1 ? x : t.graph.multiply(x, t.graph.constant(t.hold({factor}, {})));
  };
  const float alpha = node.attribute("alpha", 1.0F);
  const float beta = node.attribute("beta", 1.0F);
  const std::optional<ConstTensor> weight = weight_of(t, node);
  const bool has_bias = weight && node.has(2) && alpha == 1 && beta == 1 && t.model.input(node, 2).is_constant &&
                        t.model.input(node, 2).shape == Integers{weight->desc().shape[0]};
  const Value product =
      weight ? linear(t, node, operand(0, "transA"), *weight, has_bias ? t.constant(node, 2) : ConstTensor())
             : t.graph.matmul(operand(0, "transA"), operand(1, "transB"));
  const Value y = times(product, alpha);
  t.give(node, node.has(2) && !has_bias && beta != 0 ? t.graph.add(y, times(t.value(node, 2), beta)) : y);
}

constexpr Rule rules[] = {
    {"Relu", 6, "f", activate<Kind::relu>},
    {"LeakyRelu", 6, "f", activate<Kind::leaky_relu>, check_alpha},
    {"Elu", 6, "f", activate<Kind::elu>, check_alpha},
    {"Sigmoid", 6, "f", activate<Kind::sigmoid>},
    {"Gelu", 20, "f", activate<Kind::gelu>, check_gelu},
    {"HardSigmoid", 6, "f", activate<Kind::hardsigmoid>, check_hardsigmoid},
    {"HardSwish", 14, "f", activate<Kind::hardswish>},
    {"Clip", 11, "fF", activate<Kind::relu6>, check_clip},
    {"PRelu", 7, "f", prelu},
    {"Add", 7, "f", combine<BinaryOp::add>},
    {"Sub", 7, "f", combine<BinaryOp::subtract>},
    {"Mul", 7, "f", combine<BinaryOp::multiply>},
    {"Div", 7, "f", combine<BinaryOp::divide>},
    {"BatchNormalization", 7, "fF", batch_norm, check_norm},
    {"InstanceNormalization", 6, "fF", instance_norm, check_norm},
    {"GroupNormalization", 21, "fFF-", group_norm, check_norm},
    {"LayerNormalization", 17, "fF", layer_norm, check_layer_norm},
    {"Softmax", 1, "f", softmax},
    {"MatMul", 1, "f", matmul},
    {"Gemm", 7, "f", gemm},
};

}  // namespace

std::span<const Rule> layer_rules() { return rules; }

}  // namespace tilewright::onnx
