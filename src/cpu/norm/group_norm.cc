// A norm on its own runs the gather and the scatter of a convolution with no product between them. So it has the very
// code, and the bits, of a norm that is fused into one.
#include "cpu/norm/group_norm.h"

#include "cpu/conv/algorithms.h"

namespace tilewright::detail {
namespace {

ConvProblem passes_of(const GroupNormProblem& problem) {
  ConvProblem passes{.groups = problem.channels,
                     .input = problem.input,
                     .output = problem.output,
                     .residual = problem.residual,
                     .activation = problem.norm.activation,
                     .input_norm = problem.norm};
  passes.input_norm->activation = {};  // it comes after the residual
  for (std::size_t axis = 0; axis < sliding_axes; ++axis)
    passes.axes[axis] = {problem.extents[axis], problem.extents[axis]};
  return passes;
}

class GroupNormRoutine final : public Routine {
 public:
  GroupNormRoutine(const GroupNormProblem& problem, const Kernels& kernels)
      : passes_(plan_identity(passes_of(problem), kernels)) {}

  [[nodiscard]] std::string_view name() const override { return passes_->name(); }
  [[nodiscard]] std::string tiles() const override { return passes_->tiles(); }
  [[nodiscard]] ScratchNeeds needs() const override { return passes_->needs(); }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    using enum GroupNormProblem::Operand;
    Operands placed;
    placed.data[ConvProblem::input_operand] = operands.data[input_operand];
    placed.data[ConvProblem::output_operand] = operands.data[output_operand];
    placed.data[ConvProblem::residual_operand] = operands.data[residual_operand];
    placed.data[ConvProblem::input_statistics_operand] = operands.data[statistics_operand];
    placed.data[ConvProblem::gamma_operand] = operands.data[gamma_operand];
    placed.data[ConvProblem::beta_operand] = operands.data[beta_operand];
    passes_->run(placed, workspace, threads);
  }

 private:
  std::unique_ptr<Routine> passes_;
};

}  // namespace

std::unique_ptr<Routine> plan_group_norm(const GroupNormProblem& problem, const Kernels& kernels) {
  return std::make_unique<GroupNormRoutine>(problem, kernels);
}

}  // namespace tilewright::detail
