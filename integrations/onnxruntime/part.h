// One claimed part of a model, which is planned for each shape that it meets.
#pragma once

#include <mutex>

#include "runtime.h"
#include "tilewright/network.h"
#include "translation.h"

namespace tilewright::onnx {

struct Settings {
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  std::optional<std::size_t> weight_memory{};
  int threads = 1;
  bool claims_all = false;
};

class Part {
 public:
  /// `fused` is the node that stands for the graph.
  Part(const OrtGraph* graph, const OrtNode* fused, const Settings& settings);

  /// Of the constants that may be packed.
  [[nodiscard]] std::size_t weight_bytes() const;

  /// Any number of threads may call it at once. It gives the plan's description if it made a new one.
  std::string run(OrtKernelContext* context, const WeightStore& store) const;

 private:
  /// For each input, its shape, and its values if they are integers.
  using Key = std::vector<std::pair<Integers, Integers>>;

  struct Plan {
    Key key;
    Translation translation;  ///< it holds small constants of the network's
    std::optional<Network> network{};
    std::vector<Known> outputs{};
  };

  [[nodiscard]] bool holds_floats(ValueId id) const { return model_.values[id].type == ValueInfo::Type::floats; }
  [[nodiscard]] std::shared_ptr<const Plan> make_plan(const Key& key, const WeightStore& store,
                                                      const Threads& threads) const;

  Model model_;
  Settings settings_;
  std::vector<ValueId> inputs_;  // in the order of the fused node's; `absent` for one that is not read
  std::vector<ValueId> outputs_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const Plan>> plans_;  // the last used is the last
};

}  // namespace tilewright::onnx
