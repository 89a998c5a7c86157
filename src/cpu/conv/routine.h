// What the convolution routines share: tiles, workers, and the norms on either side.
#pragma once

#include <memory>
#include <optional>

#include "core/parallel.h"
#include "cpu/conv/volumes.h"
#include "cpu/norm_factors.h"

namespace tilewright::detail {

/// One region's worth of tasks.
struct ConvJob {
  /// Calls task(index, worker) for each index below `count`.
  template <class Task>
  void for_each(Index count, const Task& task) const {
    for_each_task(threads, scratch.workers, count, [&](Index index, int worker) {
      std::byte* own = scratch.of(worker);
      task(index, ConvWorker{operands, packed, input_norm, counts ? reinterpret_cast<ChannelSums*>(own) : nullptr,
                             own + sums_size});
    });
  }

  /// The bytes at ConvWorker::scratch.
  [[nodiscard]] Index share() const { return scratch.share - sums_size; }

  const Operands& operands;
  const Threads& threads;
  const Scratch& scratch;
  Index sums_size;
  const std::byte* packed;
  Epilogue input_norm{};
  bool counts = false;  ///< whether workers gather statistics
};

class ConvRoutine : public Routine {
 public:
  /// `type` is the one that the input is read as.
  ConvRoutine(ConvProblem problem, const Kernels& kernels, DType type);
  ConvRoutine(const ConvRoutine&) = delete;
  ConvRoutine& operator=(const ConvRoutine&) = delete;

  [[nodiscard]] const ConvProblem& problem() const { return problem_; }
  [[nodiscard]] ScratchNeeds needs() const final { return needs_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const final;
  /// The tile lies within the output, and the problem has no statistics to write.
  void run_tile(const Operands& operands, const Conv3dTile& tile, Workspace workspace) const;

 protected:
  /// A constructor calls this last, with the bytes per worker that compute() can use.
  void set_needs(Index least, Index most);
  /// The text of tiles() for a box of positions times output channels, as far as the output reaches.
  [[nodiscard]] std::string describe_tile(PerAxis<Index> sides, Index channels) const;

  [[nodiscard]] const ConvInput& input() const { return input_; }
  [[nodiscard]] const ConvOutput& output() const { return output_; }

  /// Vector operations per output element.
  [[nodiscard]] virtual double work() const = 0;
  /// Output positions among which a task shares the packing of its part of the weight.
  [[nodiscard]] virtual Index positions_per_task() const = 0;
  /// Writes the region, which is not empty, and nothing else. An element's bits never depend on the region.
  virtual void compute(const ConvJob& job, const ConvRegion& region) const = 0;

 private:
  void run_region(const Operands& operands, const ConvRegion& region, Workspace workspace,
                  const Threads& threads) const;
  /// Sets `statistics` from the sums that `work` makes the workers gather.
  template <class Work>
  void count(ConvJob job, Index channels, Index positions, const Statistics& statistics, const Work& work) const;
  Epilogue input_norm_of(const ConvJob& job, Index item) const;

  ConvProblem problem_;
  ConvInput input_;
  ConvOutput output_;
  std::optional<NormFactors> norm_;
  MomentsKernel moments_;
  Index sums_size_ = 0;
  ScratchNeeds needs_;
};

/// The largest box of at most `positions` outputs, as near a whole number of lines as can be. It does not depend on the
/// batch, so neither does a workspace.
PerAxis<Index> box_sides(const PerAxis<Index>& extents, Index positions);
PerAxis<Index> output_extents(const ConvProblem& problem);

}  // namespace tilewright::detail
