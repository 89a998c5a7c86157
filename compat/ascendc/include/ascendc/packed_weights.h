// The packed weights that the blocks and the batch items of a Conv3D share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "tilewright/fingerprint.h"
#include "tilewright/plan.h"

namespace tilewright::ascendc {

namespace detail {

class PackedWeights {
 public:
  /// If `are_constant`, a weight is known by its place, and else by its values.
  explicit PackedWeights(bool are_constant) : are_constant_(are_constant) {}

  [[nodiscard]] bool are_constant() const { return are_constant_; }

  /// What pack() gave for this plan and identity. It is called once, while other threads that ask for the same wait.
  template <class Pack>
  PackedWeight get(const WeightedPlan& plan, const Fingerprint& identity, const Pack& pack) {
    const std::shared_ptr<Entry> entry = find(plan, identity);
    const std::lock_guard lock(entry->mutex);
    if (!entry->packed) entry->packed = pack();
    return *entry->packed;
  }

 private:
  /// A kernel may give each item weights of its own.
  static constexpr std::size_t most_changing_bytes = std::size_t{256} << 20;

  struct Entry {
    std::mutex mutex;
    std::optional<PackedWeight> packed;
  };

  std::shared_ptr<Entry> find(const WeightedPlan& plan, const Fingerprint& identity) {
    const std::pair key(identity, plan.packing_key());
    const std::lock_guard lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
    if (!are_constant_ && (bytes_ += plan.packed_bytes()) > most_changing_bytes) {
      entries_.clear();
      bytes_ = plan.packed_bytes();
    }
    return entries_.emplace(key, std::make_shared<Entry>()).first->second;
  }

  bool are_constant_;
  std::mutex mutex_;
  std::map<std::pair<Fingerprint, std::string>, std::shared_ptr<Entry>> entries_;
  std::size_t bytes_ = 0;
};

inline thread_local std::weak_ptr<PackedWeights> promised_weights;
inline thread_local std::shared_ptr<PackedWeights> launch_weights;

/// Those of the thread's ConstantWeights, or else of the launch that it is in, or else `own`, which is made if it is
/// null.
inline std::shared_ptr<PackedWeights> current_weights(std::shared_ptr<PackedWeights>& own) {
  if (std::shared_ptr<PackedWeights> promised = promised_weights.lock()) return promised;
  if (launch_weights) return launch_weights;
  if (!own) own = std::make_shared<PackedWeights>(false);
  return own;
}

}  // namespace detail

/// Tilewright's own. While it lives, its thread promises that no memory given to Conv3D::SetWeight changes or is freed,
/// in the kernels that it launches or calls. Each weight is then read and packed only once, and stays packed.
class ConstantWeights {
 public:
  ConstantWeights() : weights_(detail::promised_weights.lock()) {
    if (!weights_) detail::promised_weights = weights_ = std::make_shared<detail::PackedWeights>(true);
  }

 private:
  std::shared_ptr<detail::PackedWeights> weights_;
};

}  // namespace tilewright::ascendc
