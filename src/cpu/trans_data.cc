#include "cpu/trans_data.h"

#include "core/parallel.h"
#include "cpu/box_copy.h"
#include "cpu/column_blocks.h"

namespace tilewright::detail {
namespace {

/// In bytes. A smaller output may still be in a cache when it is next used.
constexpr double least_streamed_output = 32 << 20;
bool streams_small_outputs = false;

/// Boxes that may be copied in any order. A task takes the same share of each, so that boxes which meet in a cache line
/// are there at about the same time.
class Pass {
 public:
  void add(const std::vector<Box>& boxes, bool zeros, Index element_size, StreamKernel stream) {
    for (const Box& box : boxes) {
      copies_.push_back({BoxCopy(box, element_size, stream), zeros});
      bytes_ += copies_.back().copy.bytes();
    }
  }

  void run(CopyKernel kernel, const std::byte* from, std::byte* to, const Threads& threads, int workers) const {
    alignas(word_size) static constexpr std::array<std::byte, word_size> zero{};
    constexpr Index task_bytes = 128 << 10;
    const Index tasks = round_up(ceil_div(bytes_, task_bytes), workers);
    for_each_task(threads, workers, tasks, [&](Index task, int) {
      for (const Entry& entry : copies_) entry.copy.run(kernel, entry.zeros ? zero.data() : from, to, task, tasks);
    });
  }

 private:
  struct Entry {
    BoxCopy copy;
    bool zeros;
  };

  std::vector<Entry> copies_;
  Index bytes_ = 0;
};

class BoxedTransData final : public Routine {
 public:
  BoxedTransData(const TransDataProblem& problem, const Kernels& kernels, double bytes, StreamKernel stream)
      : kernel_(kernels.copy(problem.dtype, problem.dtype)), bytes_(bytes) {
    const Boxes boxes = boxes_of(problem);
    clearing_.add(boxes.cleared, true, size_of(problem.dtype), stream);
    copying_.add(boxes.values, false, size_of(problem.dtype), stream);
    copying_.add(boxes.padding, true, size_of(problem.dtype), stream);
  }

  [[nodiscard]] std::string_view name() const override { return "boxes"; }

  void run(const Operands& operands, Workspace /*workspace*/, const Threads& threads) const override {
    const int workers = workers_for(bytes_ / 8, threads);
    for (const Pass* pass : {&clearing_, &copying_}) {
      pass->run(kernel_, operands.data[TransDataProblem::input_operand],
                operands.data[TransDataProblem::output_operand], threads, workers);
    }
  }

 private:
  CopyKernel kernel_;
  double bytes_;
  Pass clearing_;
  Pass copying_;
};

}  // namespace

void stream_small_outputs(bool on) { streams_small_outputs = on; }

std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem, const Kernels& kernels) {
  double bytes = size_of(problem.dtype);
  for (const Axis& axis : problem.output.axes) bytes *= static_cast<double>(axis.extent());
  const StreamKernel stream = bytes >= least_streamed_output || streams_small_outputs ? kernels.stream : nullptr;
  // Boxes can stream blocks of columns, but not whole rows.
  if (auto splitting = stream == nullptr ? plan_column_blocks(problem, kernels, true) : nullptr) return splitting;
  if (auto joining = plan_column_blocks(problem, kernels, false)) return joining;
  return std::make_unique<BoxedTransData>(problem, kernels, bytes, stream);
}

}  // namespace tilewright::detail
