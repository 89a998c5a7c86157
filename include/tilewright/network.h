#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tilewright/graph.h"
#include "tilewright/plan.h"
#include "tilewright/weight_store.h"

namespace tilewright {

namespace detail {
struct Schedule;
}

struct NetworkOptions {
  /// The most bytes of packed weights. By default, the size of the plain ones plus WeightStore::default_allowance.
  /// A tight limit favours algorithms with small packed weights, so it can change the bits of a result.
  std::optional<std::size_t> weight_memory{};
  /// In place of weight_memory: a limit, and packed weights, that are shared with other networks.
  std::optional<WeightStore> store{};
  /// The graph's tensors will outlive the network unchanged. Otherwise it copies those that it does not pack.
  bool borrows = false;
  Isa isa = Isa::automatic;
  Threads threads{};  ///< for packing
};

/// One operator's run, which stands for one or more nodes.
struct NetworkStep {
  std::string name;       ///< of its main node
  std::string operation;  ///< such as "conv"
  std::string algorithm;
  std::vector<std::string> fused;  ///< what else it does, such as "residual"
  Dims shape;                      ///< of its result
  std::size_t bytes = 0;           ///< of the values that it reads and writes
  std::size_t packed_bytes = 0;    ///< 0 if it has no weight, or packs that as it runs
};

/// The plan of a whole Graph: it fuses nodes, chooses layouts, packs weights, and places every value in one arena,
/// which is its workspace. That grows with the batch, as the values do. Fusing leaves out the rounding between the
/// fused nodes.
class Network : public Plan {
 public:
  explicit Network(const Graph& graph, const NetworkOptions& options = {});

  [[nodiscard]] const std::vector<TensorDesc>& inputs() const;
  [[nodiscard]] const std::vector<TensorDesc>& outputs() const;

  /// No output may overlap another argument.
  void run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs, Workspace workspace,
           const Threads& threads = {}) const;
  /// In an arena that the library keeps between calls, until release_arenas().
  void run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs, const Threads& threads = {}) const;
  /// The same, for `run({x}, {y})`.
  void run(std::initializer_list<ConstTensor> inputs, std::initializer_list<Tensor> outputs, Workspace workspace,
           const Threads& threads = {}) const {
    run(std::span(inputs), std::span(outputs), workspace, threads);
  }
  void run(std::initializer_list<ConstTensor> inputs, std::initializer_list<Tensor> outputs,
           const Threads& threads = {}) const {
    run(std::span(inputs), std::span(outputs), threads);
  }

  /// In the order in which they run.
  [[nodiscard]] std::vector<NetworkStep> steps() const;
  /// The most bytes of values in the arena that are needed at one time. No arena can be smaller.
  [[nodiscard]] std::size_t live_bytes() const;
  [[nodiscard]] std::size_t packed_bytes() const;
  /// Runs in a kept arena, and gives the seconds that each step took, or on a TaskTimer's threads would take.
  std::vector<double> time_steps(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs,
                                 const Threads& threads = {}) const;
  /// A table of the steps, with their times if those are given, and a line on memory.
  [[nodiscard]] std::string describe(std::span<const double> seconds = {}) const;

 private:
  [[nodiscard]] const detail::Schedule& schedule() const;
};

/// The library keeps an arena for each network run that has been under way at one time, as large as the largest that it
/// has served, and on large pages where the system allows. This frees those that are idle.
void release_arenas();
/// The size of the idle ones.
std::size_t arena_bytes();

/// Asks the system for large pages under a dense tensor that is about to be written for the first time.
void prefer_large_pages(const Tensor& tensor);

}  // namespace tilewright
