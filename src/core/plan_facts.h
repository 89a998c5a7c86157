#pragma once

#include "tilewright/plan.h"

namespace tilewright::detail {

/// What any Plan can say of itself, whether it is one operator's or a network's.
class PlanFacts {
 public:
  virtual ~PlanFacts() = default;
  [[nodiscard]] virtual WorkspaceSize workspace(const Threads& threads) const = 0;
  [[nodiscard]] virtual Isa isa() const = 0;
  [[nodiscard]] virtual Device device() const { return Device::cpu; }
  [[nodiscard]] virtual std::string_view algorithm() const = 0;
  [[nodiscard]] virtual std::string tiles() const { return {}; }
};

}  // namespace tilewright::detail
