#pragma once

#include "core/plan_facts.h"
#include "graph/arena_plan.h"
#include "graph/steps.h"

namespace tilewright::detail {

/// What a Network holds.
struct Schedule final : PlanFacts {
  [[nodiscard]] WorkspaceSize workspace(const Threads& threads) const override;
  [[nodiscard]] Isa isa() const override { return chosen_isa; }
  [[nodiscard]] std::string_view algorithm() const override { return "steps"; }

  Isa chosen_isa{};
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
  std::vector<Buffer> buffers;
  std::vector<Held> constants;  ///< by node
  std::vector<Room> rooms;      ///< by node
  std::vector<Step> steps;
  Index live_bytes = 0;
};

}  // namespace tilewright::detail
