#include <cstring>

#include "cpu/conv/algorithms.h"
#include "cpu/engine.h"

namespace tilewright::detail {
namespace {

constexpr Index most_channels = 64;
constexpr Index most_positions = 128;
constexpr Index pitch = spread_pitch(most_channels);
constexpr Index values_size = most_positions * pitch * word_size;

class Weightless final : public ConvRoutine {
 public:
  Weightless(const ConvProblem& problem, const Kernels& kernels, bool reads)
      : ConvRoutine(problem, kernels, DType::f32),
        reads_(reads),
        sides_(box_sides(output_extents(problem), most_positions)) {
    const Index size = values_size + most_channels * word_size;
    set_needs(size, size);
  }

  [[nodiscard]] std::string_view name() const override { return "elementwise"; }
  [[nodiscard]] std::string tiles() const override { return describe_tile(sides_, channels_per_task()); }

 private:
  [[nodiscard]] double work() const override { return 0.5; }
  [[nodiscard]] Index positions_per_task() const override { return most_positions; }

  [[nodiscard]] bool is_planar() const { return problem().output.channels.inner().stride != 1; }
  /// Where channels lie far apart, a few at a time keep the number of streams from memory small.
  [[nodiscard]] Index channels_per_task() const { return is_planar() ? most_channels / 4 : most_channels; }

  void compute(const ConvJob& job, const ConvRegion& region) const override {
    const BoxGrid boxes(region.box, sides_);
    const bool planar = is_planar();
    const Index width = channels_per_task();
    const Index chunks = ceil_div(region.channels.size(), width);
    job.for_each(boxes.count() * chunks, [&](Index task, const ConvWorker& worker) {
      const Quotient at = divide(task, planar ? boxes.count() : chunks);
      const ConvRegion part{boxes[planar ? at.rest : at.whole],
                            piece_of(region.channels, width, planar ? at.whole : at.rest)};
      const Sums values{worker.scratch, part.channels.size()};
      if (reads_) {
        input().read(worker, part.box, part.channels, values);
      } else {
        std::memset(values.data, 0, static_cast<std::size_t>(volume_of(part.box) * values.pitch * word_size));
      }
      output().write(worker, part, values, output().bias(worker.operands, part.channels, worker.scratch + values_size));
    });
  }

  bool reads_;
  PerAxis<Index> sides_;
};

}  // namespace

std::unique_ptr<ConvRoutine> plan_identity(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<Weightless>(problem, kernels, true);
}

std::unique_ptr<ConvRoutine> plan_zeros(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<Weightless>(problem, kernels, false);
}

}  // namespace tilewright::detail
