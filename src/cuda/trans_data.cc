#include "cuda/box_copy.h"
#include "cuda/routine.h"

namespace tilewright::detail::gpu {
namespace {

class GpuTransData final : public GpuRoutine {
 public:
  explicit GpuTransData(const TransDataProblem& problem) {
    const Index size = size_of(problem.dtype);
    const auto add = [&](const std::vector<Box>& boxes, bool zeros) {
      for (const Box& box : boxes) steps_.push_back({{size, box.axes}, box.from * size, box.to * size, zeros});
    };
    const Boxes boxes = boxes_of(problem);
    add(boxes.cleared, true);
    add(boxes.values, false);
    add(boxes.padding, true);
  }

  [[nodiscard]] std::string_view name() const override { return "boxes"; }

 private:
  struct Step {
    BoxCopy copy;
    Index from;  ///< offsets, in bytes
    Index to;
    bool zeros;
  };

  void queue(const Operands& operands, std::byte* /*workspace*/, Stream stream) const override {
    for (const Step& step : steps_) {
      step.copy.queue(step.zeros ? nullptr : operands.data[TransDataProblem::input_operand] + step.from,
                      operands.data[TransDataProblem::output_operand] + step.to, stream);
    }
  }

  std::vector<Step> steps_;
};

}  // namespace

std::unique_ptr<Routine> plan_trans_data(const TransDataProblem& problem) {
  return std::make_unique<GpuTransData>(problem);
}

}  // namespace tilewright::detail::gpu
