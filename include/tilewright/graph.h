// A whole network, as its layers are written. A Network (network.h) plans and runs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/binary_op.h"
#include "tilewright/conv3d.h"
#include "tilewright/fingerprint.h"
#include "tilewright/resample.h"
#include "tilewright/swin_block.h"

namespace tilewright {

namespace detail {
struct Draft;
}

/// The result of one node of a Graph.
class Value {
 public:
  /// No value. A node that is given it is faulty.
  Value() = default;

 private:
  friend struct detail::Draft;
  Value(std::uint64_t serial, std::size_t node) : serial_(serial), node_(node) {}

  std::uint64_t serial_ = 0;
  std::size_t node_ = 0;
};

/// With the meanings of torch.nn.Conv3d's arguments.
struct ConvOptions {
  ConstTensor bias{};
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  std::optional<Sizes> padding_after{};      ///< where it differs from the padding before; not if transposed
  PadMode padding_mode = PadMode::constant;  ///< the constant is zero; not if transposed
  Sizes output_padding = 0;                  ///< only if transposed
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  /// Stands for the weight's values in a shared WeightStore, which otherwise reads them all to tell it from others.
  std::optional<Fingerprint> identity{};
};

/// Each call adds a node and gives its value. A value has the float type of its node's first operand. Convolutions,
/// resamplings and norms over space take [N,C] and then spatial axes. Only inputs and outputs have strides.
///
/// No call that adds a node throws for bad arguments. Planning the Network does, and names the first faulty node.
/// A tensor that a node is given must stay as it is until then.
class Graph {
 public:
  enum class Order : std::uint8_t { row_major, channels_last };

  Graph();
  /// The values so far are those of both.
  Graph(const Graph& other);
  Graph& operator=(const Graph& other);
  ~Graph();

  /// A run takes its inputs, and its outputs, in the order of these calls.
  Value input(const TensorDesc& desc);
  /// `desc` has the value's shape, any float type and any strides.
  void output(Value value, const TensorDesc& desc);
  /// Of the value's type, and dense.
  void output(Value value, Order order = Order::row_major);
  Value constant(const ConstTensor& tensor);

  /// Over one to three spatial axes. `weight` is [Cout,Cin/groups] and then the kernel.
  Value conv(Value x, const ConstTensor& weight, const ConvOptions& options = {});
  /// `weight` is [Cin,Cout/groups] and then the kernel.
  Value conv_transpose(Value x, const ConstTensor& weight, const ConvOptions& options = {});
  /// Over the channels, at each position. `weight` is [Cout,Cin].
  Value linear(Value x, const ConstTensor& weight, const ConstTensor& bias = {});

  /// By numpy.matmul's rules, for two values. With a constant on the right, linear() keeps it packed.
  Value matmul(Value a, Value b);

  /// Along the last axis, as Linear. It runs on the layer's instruction set.
  Value layer(Value x, const Layer& layer);

  /// `x` is a map with its channels last, as SwinBlock takes it. Of `config`, no description of a tensor is read, and
  /// of `constants` neither x nor the output. The block runs on its layers' instruction set.
  Value swin_block(Value x, const SwinBlockConfig& config, const SwinBlockArgs& constants = {});

  // In each norm, gamma and beta are [C], and may be left out.
  Value group_norm(Value x, std::int64_t groups, const ConstTensor& gamma = {}, const ConstTensor& beta = {},
                   double eps = 1e-5);
  Value instance_norm(Value x, const ConstTensor& gamma = {}, const ConstTensor& beta = {}, double eps = 1e-5);
  Value batch_norm(Value x, const ConstTensor& mean, const ConstTensor& variance, const ConstTensor& gamma = {},
                   const ConstTensor& beta = {}, double eps = 1e-5);
  /// These three work along one axis, as ChannelNorm and ChannelSoftmax do.
  Value layer_norm(Value x, const ConstTensor& gamma = {}, const ConstTensor& beta = {}, double eps = 1e-5,
                   int axis = 1);
  Value rms_norm(Value x, const ConstTensor& gamma = {}, const ConstTensor& beta = {}, double eps = 1e-5, int axis = 1);
  Value softmax(Value x, int axis = 1);
  /// x / max(the length of x along the axis, eps), as torch.nn.functional.normalize.
  Value normalize(Value x, int axis = 1, double eps = 1e-12);

  Value activate(Value x, const Activation& activation);
  /// `slopes` is [C] or [1].
  Value prelu(Value x, const ConstTensor& slopes);
  /// The operands broadcast as in NumPy.
  Value combine(BinaryOp op, Value a, Value b);
  Value add(Value a, Value b) { return combine(BinaryOp::add, a, b); }
  Value multiply(Value a, Value b) { return combine(BinaryOp::multiply, a, b); }

  Value resample(Value x, const Resampling& resampling);
  Value pool(Value x, const Pooling& pooling) { return resample(x, pooling); }
  Value adaptive_pool(Value x, const AdaptivePooling& pooling) { return resample(x, pooling); }
  Value resize(Value x, const Resizing& resizing) { return resample(x, resizing); }
  Value pad(Value x, const Padding& padding) { return resample(x, padding); }
  /// The parts are of one type.
  Value concatenate(const std::vector<Value>& parts, int axis = 1);

  // Views, as in NumPy. They cost nothing, unless a reshape joins axes that lie apart.
  /// `range` lies within the axis, and `step` is positive.
  Value slice(Value x, int axis, Range range, std::int64_t step = 1);
  Value permute(Value x, const Dims& order);
  Value reshape(Value x, const Dims& shape);
  /// Repeats axes of extent 1. `shape` has as many axes as x.
  Value expand(Value x, const Dims& shape);

  /// Names a node in errors and in Network::steps(), and returns its value. A node is otherwise named by its kind and
  /// number, as in "conv 3".
  Value name(Value value, std::string text);

  /// The value's type and shape, row-major. Throws if the graph has a faulty node.
  [[nodiscard]] TensorDesc desc(Value value) const;

 private:
  friend class Network;

  std::unique_ptr<detail::Draft> draft_;
};

}  // namespace tilewright
