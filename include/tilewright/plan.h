// What all operators share. Constructing a plan validates everything and throws Error. A plan is immutable and cheap to
// copy, and may run on many threads at once, each with its own workspace.
//
// Every operator has two forms of `run`. The one given a workspace allocates nothing. The other uses a buffer that the
// calling thread keeps between calls. Both check that each tensor is the one planned for and that no output overlaps
// another argument.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tilewright/machine.h"
#include "tilewright/tensor.h"
#include "tilewright/threads.h"

namespace tilewright {

namespace detail {
class PlanFacts;
class PlanImpl;
struct PackedData;
}  // namespace detail

/// Scratch memory of any alignment and content.
using Workspace = std::span<std::byte>;

/// Any size from `least` upward gives the same bits. `most` is the fastest, and bytes beyond it are unused.
struct WorkspaceSize {
  std::size_t least = 0;
  std::size_t most = 0;
};

/// A weight in the order that the kernels read. It owns its bytes, which copies share, and is immutable.
class PackedWeight {
 public:
  /// It serves every plan whose packing_key() equals this.
  [[nodiscard]] const std::string& key() const;
  [[nodiscard]] std::size_t size_bytes() const;

 private:
  friend class detail::PlanImpl;
  explicit PackedWeight(std::shared_ptr<const detail::PackedData> data) : data_(std::move(data)) {}

  std::shared_ptr<const detail::PackedData> data_;
};

/// A weight argument: a tensor, which is read anew on every run, or a PackedWeight, which must outlive the run.
class Weight {
 public:
  Weight() = default;
  Weight(const ConstTensor& tensor) : tensor_(tensor) {}
  Weight(const void* data, const TensorDesc& desc) : tensor_(data, desc) {}
  Weight(const PackedWeight& packed) : packed_(&packed) {}

  [[nodiscard]] const ConstTensor& tensor() const { return tensor_; }
  [[nodiscard]] const PackedWeight* packed() const { return packed_; }

 private:
  ConstTensor tensor_;
  const PackedWeight* packed_ = nullptr;
};

class Plan {
 public:
  /// `least` is the same for any threads; `most` grows with their number, and neither grows with the batch.
  [[nodiscard]] WorkspaceSize workspace(const Threads& threads = {}) const;
  [[nodiscard]] Isa isa() const;
  /// Where its tensors, its workspace and its packed weights lie.
  [[nodiscard]] Device device() const;
  /// The name of the algorithm chosen, such as "direct".
  [[nodiscard]] std::string_view algorithm() const;
  /// The largest piece of work that a thread takes at once, in words for people, such as "1056 rows x 384 columns".
  /// A small workspace or many threads cut it further. Empty without fixed tiles. On a GPU, any fault avoided.
  [[nodiscard]] std::string tiles() const;

 protected:
  explicit Plan(std::shared_ptr<const detail::PlanFacts> facts) : facts_(std::move(facts)) {}
  [[nodiscard]] const detail::PlanFacts& facts() const { return *facts_; }
  /// For an operator's plan.
  [[nodiscard]] const detail::PlanImpl& impl() const;

 private:
  std::shared_ptr<const detail::PlanFacts> facts_;
};

/// A plan with a weight that can be packed once. Packing never changes the bits of a result.
class WeightedPlan : public Plan {
 public:
  /// Takes a snapshot: later changes to `weight` do not reach it.
  [[nodiscard]] PackedWeight pack(const ConstTensor& weight, const Threads& threads = {}) const;
  /// Plans with equal keys accept each other's packed weights. A packed weight stands for the tensor that it was made
  /// from, so on the CPU the keys differ if plans read that tensor differently: transposed, in another format, or with
  /// other batch axes broadcast. Keys hold within one process only.
  [[nodiscard]] const std::string& packing_key() const;
  /// On the CPU, the size of what pack() returns.
  [[nodiscard]] std::size_t packed_bytes() const;
  /// What workspace() gives, without the room that only a weight which is not packed can use.
  [[nodiscard]] WorkspaceSize workspace_when_packed(const Threads& threads = {}) const;

 protected:
  using Plan::Plan;
};

}  // namespace tilewright
