// An ONNX graph as plain data, since ONNX Runtime's own lasts only as long as the call that shows it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright::onnx {

using Integers = std::vector<std::int64_t>;
using ValueId = std::size_t;

/// Stands for an optional input or output that is left out.
inline constexpr ValueId absent = static_cast<ValueId>(-1);

inline std::int64_t product_of(std::span<const std::int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
}

struct ValueInfo {
  enum class Type : std::uint8_t { floats, integers, other };  ///< float32, int64, or anything else

  [[nodiscard]] bool is_fixed() const {
    return shape && std::ranges::all_of(*shape, [](std::int64_t extent) { return extent >= 0; });
  }
  // These are for a constant.
  [[nodiscard]] std::size_t count() const { return static_cast<std::size_t>(product_of(*shape)); }
  [[nodiscard]] std::span<const float> floats() const { return {static_cast<const float*>(data.get()), count()}; }
  [[nodiscard]] Integers integers() const {
    const auto* first = static_cast<const std::int64_t*>(data.get());
    return {first, first + count()};
  }
  [[nodiscard]] ConstTensor tensor() const { return {data.get(), {DType::f32, Dims(*shape)}}; }

  std::string name{};
  Type type = Type::other;
  std::optional<Integers> shape{};  ///< a free axis is -1
  bool is_constant = false;
  bool is_outer = false;   ///< from the graph around this one
  bool is_output = false;  ///< of the graph
  std::shared_ptr<const void> data{};
};

using Attribute = std::variant<std::monostate, std::int64_t, float, std::string, Integers>;

struct Node {
  template <class T>
  [[nodiscard]] T attribute(const std::string& key, const T& otherwise) const {
    const auto found = attributes.find(key);
    const T* given = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return given != nullptr ? *given : otherwise;
  }
  [[nodiscard]] std::int64_t integer(const std::string& key, std::int64_t otherwise) const {
    return attribute(key, otherwise);
  }
  [[nodiscard]] std::string text(const std::string& key, const char* otherwise) const {
    return attribute<std::string>(key, otherwise);
  }
  [[nodiscard]] bool has(std::size_t input) const { return input < inputs.size() && inputs[input] != absent; }

  std::string operation{};  ///< with its domain in front, unless that is ONNX's own
  std::string name{};
  int version = 0;
  std::vector<ValueId> inputs{};  ///< those that its subgraphs read come last
  std::vector<ValueId> outputs{};
  std::map<std::string, Attribute> attributes{};
  std::vector<std::size_t> sources{};  ///< the numbers of the graph's nodes that it stands for
};

struct Model {
  [[nodiscard]] const ValueInfo& input(const Node& node, std::size_t index) const { return values[node.inputs[index]]; }

  ValueId add_constant(std::vector<float> floats) {
    const auto owner = std::make_shared<const std::vector<float>>(std::move(floats));
    values.push_back({.type = ValueInfo::Type::floats,
                      .shape = Integers{std::ssize(*owner)},
                      .is_constant = true,
                      .data = {owner, owner->data()}});
    return values.size() - 1;
  }

  std::vector<ValueInfo> values;
  std::vector<Node> nodes;  ///< each comes after those that it reads
};

/// Replaces the runs of nodes that exporters write for GroupNorm, GELU and a linear layer by one node each.
void find_idioms(Model& model);

}  // namespace tilewright::onnx
