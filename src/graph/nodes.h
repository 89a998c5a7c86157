// A graph as plain data. Each node makes one value, so one number stands for both, and nodes come after their operands.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/integers.h"
#include "graph/held.h"
#include "tilewright/conv_transpose3d.h"
#include "tilewright/graph.h"

namespace tilewright::detail {

using NodeId = std::size_t;

/// Of its elements, without any gaps between them.
inline std::size_t size_bytes(const TensorDesc& desc) {
  return static_cast<std::size_t>(desc.element_count() * size_of(desc.dtype));
}

inline bool is_given(const ConstTensor& tensor) { return tensor.data() != nullptr || tensor.desc() != TensorDesc(); }
inline std::optional<TensorDesc> desc_of(const ConstTensor& tensor) {
  return is_given(tensor) ? std::optional(tensor.desc()) : std::nullopt;
}

/// A GroupNorm, an InstanceNorm (no groups), or a BatchNorm (a mean and a variance).
struct Normalization {
  [[nodiscard]] bool is_fixed() const { return is_given(mean); }

  Index groups = 0;
  ConstTensor gamma{};
  ConstTensor beta{};
  double eps = 0;
  ConstTensor mean{};
  ConstTensor variance{};
};

namespace node {

struct Input {
  TensorDesc desc;
  std::size_t position;
};

struct Constant : Held {};

/// In three dimensions, whatever the rank of its values.
struct Convolve {
  ConstTensor weight;
  ConstTensor bias{};
  bool transposed = false;
  Size3 stride = 1;
  Padding3 padding = 0;
  Size3 dilation = 1;
  Size3 output_padding = 0;
  Index groups = 1;
  std::array<PadMode, 3> modes{};
  Size3 upsample = 1;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  std::optional<Fingerprint> identity{};
  std::vector<Normalization> batch_norms{};  ///< applied to the sums, in order
  bool absorbed_padding = false;
};

/// Of two values.
struct Product {};

struct Apply {
  Layer layer;
};

/// Of the constants, x and the output are not used.
struct Block {
  /// For these tensors, and for the constants as they lie.
  [[nodiscard]] SwinBlock plan(const TensorDesc& x, const TensorDesc& output) const;

  SwinBlockConfig config;
  SwinBlockArgs constants;
};

/// Nothing but the layers that any node can have fused.
struct Pass {};

struct Combine {
  BinaryOp op;
};

struct Resample {
  Resampling how;
};

struct ChannelNorm {
  bool rms;
  int axis;  ///< not negative
  Held gamma;
  Held beta;
  double eps;
  bool eps_is_least = false;
};

struct Softmax {
  int axis;
};

struct Concatenate {
  int axis;  ///< not negative
};

/// A view. Index i on axis a of its value is index starts[a] + i * steps[a] on axis order[a] of its operand.
struct Select {
  /// All of a value of that rank, as it is.
  explicit Select(int rank);

  /// Its layout, and the offset of its first element, given those of the operand.
  [[nodiscard]] TensorDesc of(const TensorDesc& operand, const Dims& shape) const;
  [[nodiscard]] Index offset_in(const TensorDesc& operand) const;

  Dims order;
  Dims starts;
  Dims steps;
};

/// A view, once choose_layouts() has put a copy before any that needs one.
struct Reshape {};

}  // namespace node

using Operation = std::variant<node::Input, node::Constant, node::Convolve, node::Product, node::Apply, node::Block,
                               node::Pass, node::Combine, node::Resample, node::ChannelNorm, node::Softmax,
                               node::Concatenate, node::Select, node::Reshape>;

/// value = activation(operation(input_activation(input_norm(operands))) + residual)
struct Node {
  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  template <class Kind>
  [[nodiscard]] Kind* as() {
    return std::get_if<Kind>(&operation);
  }

  [[nodiscard]] bool is_view() const { return as<node::Select>() != nullptr || as<node::Reshape>() != nullptr; }
  [[nodiscard]] bool is_computed() const {
    return as<node::Input>() == nullptr && as<node::Constant>() == nullptr && !is_view();
  }
  /// Whether it has a convolution's gather and scatter, and so can fuse all that a node can, and write statistics.
  [[nodiscard]] bool slides() const {
    const auto* conv = as<node::Convolve>();
    return conv != nullptr ? !conv->transposed : as<node::Resample>() != nullptr;
  }
  /// Whether its operator works along the last axis, and not on channels at axis 1.
  [[nodiscard]] bool is_row_major() const {
    return as<node::Product>() != nullptr || as<node::Apply>() != nullptr || as<node::Block>() != nullptr;
  }
  [[nodiscard]] bool needs_statistics() const { return input_norm && !input_norm->is_fixed(); }
  /// The operands and the residual.
  [[nodiscard]] std::vector<NodeId> reads() const {
    std::vector<NodeId> all = operands;
    if (residual) all.push_back(*residual);
    return all;
  }

  Operation operation;
  std::vector<NodeId> operands{};
  TensorDesc value{};  ///< row-major, whatever its layout will be
  std::string name{};
  std::optional<Normalization> input_norm{};
  Activation input_activation{};
  std::optional<NodeId> residual{};
  Activation activation{};
  // These are set by choose_layouts().
  TensorDesc layout{};     ///< the value's, if it lies by itself
  bool is_pinned = false;  ///< a Reshape relies on those strides
};

struct GraphOutput {
  NodeId value;
  TensorDesc desc;
};

struct Nodes {
  /// For each value, how many times a node or an output reads it.
  [[nodiscard]] std::vector<int> count_reads() const {
    std::vector<int> counts(all.size());
    for (const Node& each : all) {
      for (const NodeId read : each.reads()) ++counts[read];
    }
    for (const GraphOutput& output : outputs) ++counts[output.value];
    return counts;
  }

  /// The value whose memory a view shares. Any other value is its own.
  [[nodiscard]] NodeId root_of(NodeId id) const {
    while (all[id].is_view()) id = all[id].operands[0];
    return id;
  }

  std::vector<Node> all;
  std::vector<TensorDesc> inputs;
  std::vector<GraphOutput> outputs;
};

/// The same elements in another shape, if strides can describe that.
std::optional<TensorDesc> reshaped(const TensorDesc& desc, const Dims& shape);

/// The word for it, such as "pool".
std::string_view kind_of(const Resampling& resampling);

/// A convolution's geometry, for volumes of these descriptions.
Conv3dConfig conv_config(const node::Convolve& conv, const TensorDesc& input, const TensorDesc& output);
ConvTranspose3dConfig transposed_config(const node::Convolve& conv, const TensorDesc& input, const TensorDesc& output);

}  // namespace tilewright::detail
