// Turns a node into the run of an operator.
#pragma once

#include <functional>

#include "graph/held.h"
#include "graph/places.h"
#include "tilewright/network.h"

namespace tilewright::detail {

/// The memory of one run.
struct Frame {
  /// No tensor for no place.
  [[nodiscard]] Tensor operator[](const std::optional<Place>& place) const;

  const std::vector<Buffer>& buffers;
  const std::vector<Held>& constants;  ///< by node
  std::span<const ConstTensor> inputs;
  std::span<const Tensor> outputs;
  std::byte* arena;
  Workspace scratch;
  const Threads& threads;
};

struct Step {
  /// A convolution's.
  struct Filters {
    [[nodiscard]] Weight argument() const { return packed ? Weight(*packed) : Weight(plain.tensor); }

    WeightedPlan plan;
    Held plain;
    std::optional<Fingerprint> identity;
    std::shared_ptr<const PackedWeight> packed{};
  };

  [[nodiscard]] WorkspaceSize scratch(const Threads& threads) const {
    return filters && filters->packed ? filters->plan.workspace_when_packed(threads) : plan.workspace(threads);
  }

  NodeId node;
  Plan plan;
  std::function<void(const Frame&, const Step&)> run;
  NetworkStep summary{};
  std::optional<Filters> filters{};
};

struct StepOptions {
  Isa isa;
  bool borrows;          ///< see NetworkOptions; a convolution's weight is always borrowed here
  double packing_share;  ///< see Conv3dConfig
};

/// Throws if an operator refuses a node, and names that.
std::vector<Step> plan_steps(const Nodes& nodes, const Places& places, const StepOptions& options);

}  // namespace tilewright::detail
