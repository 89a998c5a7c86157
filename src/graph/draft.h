// What a Graph holds: its nodes so far, and its first fault.
#pragma once

#include <atomic>

#include "core/check.h"
#include "graph/nodes.h"

namespace tilewright::detail {

/// A negative one counts from the end.
inline int checked_axis(const Dims& shape, int axis) {
  require(axis >= -shape.size() && axis < shape.size(), "axis ", axis, " does not exist in a value of shape ", shape);
  return axis < 0 ? axis + shape.size() : axis;
}

struct Draft {
  /// Adds the node that make() returns, after any that it adds itself. If it throws, a faulty node takes that place.
  template <class Make>
  Value add(std::string_view kind, const Make& make) {
    Node made{node::Pass{}};
    attempt(nodes.all.size(), [&] { made = make(); });
    made.name = std::string(kind) + " " + std::to_string(nodes.all.size());
    nodes.all.push_back(std::move(made));
    return {serials.emplace_back(++last_serial), nodes.all.size() - 1};
  }

  /// Does nothing once there is a fault. `blamed` is none for a fault that is no node's.
  template <class Body>
  void attempt(std::optional<NodeId> blamed, const Body& body) {
    if (fault) return;
    try {
      body();
    } catch (const Error& error) {
      fault = error;
      faulty = blamed;
    }
  }

  [[nodiscard]] bool owns(Value value) const {
    return value.node_ < serials.size() && value.serial_ == serials[value.node_];
  }
  [[nodiscard]] NodeId id_of(Value value) const {
    require(owns(value), "it was given a value that is not of this graph");
    return value.node_;
  }
  [[nodiscard]] const TensorDesc& desc_of(Value value) const { return nodes.all[id_of(value)].value; }

  void throw_any_fault() const {
    if (!fault) return;
    throw Error(faulty ? join("node '", nodes.all[*faulty].name, "': ", fault->what()) : fault->what(), fault->kind());
  }

  static inline std::atomic<std::uint64_t> last_serial;

  Nodes nodes;
  std::vector<std::uint64_t> serials;  ///< by node; no node of another graph has the same
  std::optional<Error> fault;
  std::optional<NodeId> faulty;
};

}  // namespace tilewright::detail
