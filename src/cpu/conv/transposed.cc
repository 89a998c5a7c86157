// The outputs of a transposed convolution that are equal modulo the stride form a *phase*. Each phase is an ordinary
// convolution at stride 1, with some of the taps in reverse order, so no zero is ever multiplied.
#include "cpu/conv/transposed.h"

#include <numeric>
#include <vector>

#include "core/check.h"
#include "cpu/conv/algorithms.h"

namespace tilewright::detail {
namespace {

/// Where the kernel is the stride, all phases read the same pixel. They become more output channels of one product.
void merge_phases(ConvProblem& problem) {
  if (problem.groups > 1 || problem.output.channels.extent() != problem.group_outputs ||
      !problem.output.channels.is_plain())
    return;
  for (std::size_t axis = width_axis; axis > batch_axis; --axis) {
    ConvAxis& along = problem.axes[axis];
    if (along.input == 1 && along.output == along.kernel && along.dilation == 1 && along.padding == 0)
      along.stride = along.kernel;  // A lone input has no use for its own.
    if (along.kernel != along.stride || along.dilation != 1 || along.padding != 0 ||
        along.output != along.input * along.stride)
      continue;
    Axis& taps = problem.weight.axes[axis + 1];
    problem.weight.axes[0].nest_in(taps.inner());
    problem.output.channels.nest_in({along.kernel, problem.output.strides[axis]});
    if (problem.bias) problem.bias->channels.nest_in({along.kernel, 0});
    problem.output.strides[axis] *= along.stride;
    problem.group_outputs *= along.kernel;
    taps = {};
    along = {along.input, along.input};
  }
}

/// Cuts each problem into its phases along one axis. Sets `gaps` if some outputs are in none.
std::vector<ConvProblem> split(const std::vector<ConvProblem>& problems, std::size_t axis, bool& gaps) {
  std::vector<ConvProblem> phases;
  for (const ConvProblem& whole : problems) {
    const ConvAxis& along = whole.axes[axis];
    const Index common = std::gcd(along.stride, along.dilation);
    const Index period = along.stride / common;  // taps from one of a phase to its next
    const Index tap_stride = whole.weight.axes[axis + 1].inner().stride;
    Index covered = 0;
    for (Index first_tap = 0; first_tap < std::min(period, along.kernel); ++first_tap) {
      const Index taps = ceil_div(along.kernel - first_tap, period);
      const Index last_tap = first_tap + (taps - 1) * period;
      const Index reached = last_tap * along.dilation - along.padding;  // by input 0
      const Index first = (reached % along.stride + along.stride) % along.stride;
      if (first >= along.output) continue;
      const Index outputs = ceil_div(along.output - first, along.stride);
      ConvProblem& phase = phases.emplace_back(whole);
      phase.axes[axis] = {
          along.input, outputs, taps, 1, taps > 1 ? along.dilation / common : 1, (reached - first) / along.stride};
      phase.output.first += first * whole.output.strides[axis];
      phase.output.strides[axis] *= outputs > 1 ? along.stride : 0;
      phase.first_weight += last_tap * tap_stride;
      phase.weight.axes[axis + 1] = {taps, taps > 1 ? -period * tap_stride : 0};
      covered += outputs;
    }
    gaps |= covered < along.output;
  }
  return phases;
}

class PhasedConv final : public Routine, public Packing {
 public:
  PhasedConv(ConvProblem problem, const Kernels& kernels) {
    merge_phases(problem);
    std::vector<ConvProblem> phases{problem};
    bool gaps = false;
    for (const SlidingAxis axis : {depth_axis, height_axis, width_axis}) phases = split(phases, axis, gaps);
    if (gaps) add(plan_zeros(problem, kernels));
    for (const ConvProblem& phase : phases) {
      add(plan_conv3d(phase, kernels));
      key_ += join(" ", parts_.back().routine->packing()->key(), ";");
    }
    // These decide which taps each phase has. A kernel of 1 shows which axes were merged into the channels.
    for (const ConvAxis& axis : problem.axes)
      key_ +=
          join(" ", Dims{axis.kernel, axis.stride, axis.dilation, axis.padding, std::min(axis.output, axis.stride)});
  }

  [[nodiscard]] std::string_view name() const override { return "phases"; }
  [[nodiscard]] std::string tiles() const override {
    if (parts_.empty()) return {};
    const ConvRoutine& last = *parts_.back().routine;
    return join("pass ", parts_.size(), " of ", parts_.size(), " is ", last.name(), ", in ", last.tiles());
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return this; }
  [[nodiscard]] std::string key() const override { return key_; }
  [[nodiscard]] Index size() const override { return size_; }

  void pack(std::byte* weight, std::byte* to, const Threads& threads) const override {
    for (const Part& part : parts_) {
      if (part.routine->packing() != nullptr) part.routine->packing()->pack(weight, to + part.offset, threads);
    }
  }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    // A workspace that is too small for one phase must be refused before any other has written.
    static_cast<void>(Scratch(workspace, needs_, 1, false));
    workspace = workspace.first(std::min(workspace.size(), needs_.total(threads.count()).most));
    Operands own = operands;
    for (const Part& part : parts_) {
      if (operands.packed != nullptr) own.packed = operands.packed + part.offset;
      part.routine->run(own, workspace, threads);
    }
  }

 private:
  struct Part {
    std::unique_ptr<ConvRoutine> routine;
    Index offset;  ///< in the packed weight
  };

  void add(std::unique_ptr<ConvRoutine> routine) {
    const ScratchNeeds needs = routine->needs();
    needs_ = {std::max(needs_.least_per_worker, needs.least_per_worker),
              std::max(needs_.most_per_worker, needs.most_per_worker), std::max(needs_.shared, needs.shared)};
    const Index size = routine->packing() != nullptr ? round_up(routine->packing()->size(), cache_line) : 0;
    parts_.push_back({std::move(routine), size_});
    size_ = checked_add(size_, size);
  }

  std::vector<Part> parts_;
  ScratchNeeds needs_;
  Index size_ = 0;
  std::string key_ = "phases:";
};

}  // namespace

std::unique_ptr<Routine> plan_conv_transpose3d(const ConvProblem& problem, const Kernels& kernels) {
  return std::make_unique<PhasedConv>(problem, kernels);
}

}  // namespace tilewright::detail
