#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "core/scratch.h"
#include "tilewright/plan.h"

namespace tilewright::detail {

/// The checked arguments of one run.
struct Operands {
  std::array<std::byte*, 16> data{};  ///< in the order that the routine gives; null for one that is left out
  const std::byte* packed = nullptr;  ///< if not null, it stands for the weight
};

/// How a routine wants its weight packed.
class Packing {
 public:
  virtual ~Packing() = default;
  /// Packings with equal keys give equal bytes for equal logical weights.
  [[nodiscard]] virtual std::string key() const = 0;
  [[nodiscard]] virtual Index size() const = 0;
  /// `to` has size() bytes and starts on a cache line. Nothing is allocated.
  virtual void pack(std::byte* weight, std::byte* to, const Threads& threads) const = 0;
};

/// One algorithm, set up for one validated problem.
class Routine {
 public:
  virtual ~Routine() = default;
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual Device device() const { return Device::cpu; }
  /// See Plan::tiles().
  [[nodiscard]] virtual std::string tiles() const { return {}; }
  [[nodiscard]] virtual ScratchNeeds needs() const { return {}; }
  /// Null for a routine with no weight, or on the GPU.
  [[nodiscard]] virtual const Packing* packing() const { return nullptr; }
  /// The output is not empty. If this throws, it has written no output.
  virtual void run(const Operands& operands, Workspace workspace, const Threads& threads) const = 0;
};

}  // namespace tilewright::detail
