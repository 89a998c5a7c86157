// The transpose of a product is the product of its transposed operands, swapped. So a column-major output can be
// written along its lines, and the transposing moves to the operands, where it is free if they are column-major too.
#include "cpu/dispatch.h"
#include "cpu/matmul/algorithms.h"
#include "cpu/panels.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;
using Matrices = MatmulProblem::Matrices;

MatmulProblem swapped(const MatmulProblem& given) {
  MatmulProblem problem = given;
  problem.a = {given.b.dtype, given.b_offset, given.b.columns, given.b.rows};
  problem.b = {given.a.dtype, given.a.batch, given.a.columns, given.a.rows};
  problem.b_matrix = {given.a.batch.extent(), 1};
  problem.b_offset = given.a.batch;
  std::swap(problem.output.rows, problem.output.columns);
  return problem;
}

/// The elements of one product that must be transposed. Writing to rows that collide in the cache counts for more.
double transposed_elements(const MatmulProblem& problem) {
  double count = 0;
  for (const Matrices* each : {&problem.a, &problem.b, &problem.output}) {
    const bool collides = each == &problem.output && rows_collide(each->columns.inner().stride * size_of(each->dtype));
    if (is_column_major(*each))
      count +=
          static_cast<double>(each->rows.extent()) * static_cast<double>(each->columns.extent()) * (collides ? 4 : 1);
  }
  return count;
}

/// A packed weight is always the right side, so it takes the usual way.
class SwappedMatmul final : public Routine {
 public:
  SwappedMatmul(const MatmulProblem& problem, const Kernels& kernels)
      : usual_(plan_tiled_matmul(problem, kernels)),
        swapped_(plan_tiled_matmul(swapped(problem), kernels)),
        needs_(larger(usual_->needs(), swapped_->needs())) {}

  [[nodiscard]] std::string_view name() const override { return usual_->name(); }
  [[nodiscard]] std::string tiles() const override { return swapped_->tiles() + ", of the transposed product"; }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return usual_->packing(); }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    needs_.check(workspace);
    if (operands.packed != nullptr) return usual_->run(operands, workspace, threads);
    Operands turned = operands;
    std::swap(turned.data[a_operand], turned.data[b_operand]);
    swapped_->run(turned, workspace, threads);
  }

 private:
  std::unique_ptr<Routine> usual_;
  std::unique_ptr<Routine> swapped_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_swapped_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  // Both ways then add the same terms in the same order, one at a time.
  const bool same_bits = problem.a.columns.extent() <= most_block_steps && is_float(problem.a.dtype) &&
                         problem.a.dtype == problem.b.dtype &&
                         multiplier_for(kernels, problem.a.dtype, problem.b.dtype).group == 1;
  const bool suits = same_bits && !problem.bias && !problem.scale && is_plain(problem.a) && is_plain(problem.b) &&
                     is_plain(problem.output) && problem.output.columns.extent() == problem.b.columns.extent() &&
                     is_column_major(problem.output) && problem.a.rows.extent() >= kernels.lanes;
  if (!suits || 2 * transposed_elements(swapped(problem)) > transposed_elements(problem)) return nullptr;
  return std::make_unique<SwappedMatmul>(problem, kernels);
}

}  // namespace tilewright::detail
