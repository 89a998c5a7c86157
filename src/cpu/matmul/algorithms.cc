#include "cpu/matmul/algorithms.h"

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"
#include "cpu/panels.h"

namespace tilewright::detail {
namespace {

using Matrices = MatmulProblem::Matrices;

/// Up to this on every side, any set-up costs more than it saves.
constexpr Index tiny_side = 64;

/// Whether a product of `few` rows gains from streaming the other operand, whose axes are `depth` and `many`.
bool is_thin(Index few, const Axis& depth, const Axis& many, Index lanes, bool swapped) {
  if (few > thin_side || !depth.is_plain() || !many.is_plain()) return false;
  if (many.inner().stride == 1 && many.extent() > 1) return (swapped || few <= thin_side / 2) && many.extent() > few;
  // Each dot product ends in a sum across the lanes. Panels would instead waste lanes, or cost a transpose.
  constexpr Index lane_sum_cost = 8;
  const Index vectors = ceil_div(depth.extent(), lanes);
  if (depth.inner().stride != 1) return false;
  // Swapped results must be transposed as well.
  return swapped ? few * (vectors + 2 * lane_sum_cost) < depth.extent()
                 : few * (vectors + lane_sum_cost) < vectors * (few + 5);
}

/// Whether its rows are so many that fetching the right side takes little of the time, and the kernel can prefetch
/// them. Reading that side in place from the level 2 cache then beats packing it.
bool is_tall(const MatmulProblem& problem, const Kernels& kernels) {
  constexpr Index enough_rows = 256;
  const Index depth = problem.a.columns.extent();
  const Index columns = problem.b.columns.extent();
  const auto suits = [](const Matrices& each) { return each.dtype == DType::f32 && is_row_major(each); };
  const bool can_prefetch =
      suits(problem.a) ? problem.a.rows.inner().stride == depth : reads_left_by_columns(problem, kernels);
  return can_prefetch && suits(problem.output) && problem.output.columns.extent() == columns &&
         depth <= most_block_steps && problem.a.rows.extent() >= std::clamp(columns, thin_side + 1, enough_rows) &&
         columns <= level2_cache_size() / 4 / word_size / depth;
}

bool is_small(const MatmulProblem& problem, const Kernels& kernels) {
  const Index rows = problem.a.rows.extent();
  const Index depth = problem.a.columns.extent();
  const Index columns = problem.b.columns.extent();
  if (problem.a.dtype == DType::i8 || !is_plain(problem.a) || !is_plain(problem.output) ||
      problem.output.columns.extent() != columns) {
    return false;
  }
  // The kernel sums each result in one go, which would drift over more terms.
  constexpr Index deepest = 1024;
  if (depth > deepest) return false;
  // A shallow product is mostly stores, which the kernel makes along their lines.
  const Index most_right = depth <= 32 ? 16384 : 8192;
  const Index vectors = ceil_div(columns, kernels.lanes);
  if (std::max({rows, depth, columns}) > tiny_side &&
      (rows <= thin_side || vectors * kernels.lanes > most_right / depth))
    return false;
  // Beyond this, multiplying in pairs wins back the cost of packing.
  constexpr Index most_widened = 2048;
  return multiplier_for(kernels, problem.a.dtype, problem.b.dtype).group == 1 ||
         rows <= most_widened / (depth * vectors);
}

/// Whether its rows are so few that packing a row-major right side would take about as long as multiplying by it.
bool is_flat(const MatmulProblem& problem, const Kernels& kernels) {
  constexpr Index most_rows = 24;
  const Index rows = problem.a.rows.extent();
  const Index columns = problem.b.columns.extent();
  if (!is_row_major(problem.b) || multiplier_for(kernels, problem.a.dtype, problem.b.dtype).group != 1) return false;
  // The engine packs a last panel that is not of whole vectors, which is much of a narrow matrix if panels are wide.
  if (kernels.f32.max_columns == widest_panel && columns % kernels.lanes != 0 && columns > kernels.lanes &&
      rows <= 2 * most_rows / 3) {
    return true;
  }
  // The engine reads narrow float32 rows in place too. Wide panels of whole vectors do well with somewhat longer ones.
  const bool suits_engine = problem.b.dtype == DType::f32 &&
                            (columns < 256 || (columns <= 8 * kernels.f32.max_columns && columns % kernels.lanes == 0));
  return rows <= most_rows && columns > most_rows && !suits_engine;
}

/// Reads a weight where it lies, unless it is given packed. That form is the panels of a product of any other height,
/// so that those plans can share it. Both ways give the same bits.
class InPlaceOrPanels final : public Routine {
 public:
  InPlaceOrPanels(std::string_view name, std::unique_ptr<Routine> plain, const MatmulProblem& problem,
                  const Kernels& kernels)
      : name_(name), plain_(std::move(plain)), packed_(plan_blocked_matmul(problem, kernels)) {}

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::string tiles() const override { return packed_->tiles(); }
  [[nodiscard]] ScratchNeeds needs() const override { return larger(plain_->needs(), packed_->needs()); }
  [[nodiscard]] const Packing* packing() const override { return packed_->packing(); }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    needs().check(workspace);
    (operands.packed != nullptr ? packed_ : plain_)->run(operands, workspace, threads);
  }

 private:
  std::string_view name_;
  std::unique_ptr<Routine> plain_;
  std::unique_ptr<Routine> packed_;
};

}  // namespace

std::unique_ptr<Routine> plan_tiled_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  if (is_small(problem, kernels)) return plan_small_matmul(problem, kernels);
  if (!is_tall(problem, kernels)) return plan_blocked_matmul(problem, kernels);
  return std::make_unique<InPlaceOrPanels>("tall", plan_small_matmul(problem, kernels), problem, kernels);
}

std::unique_ptr<Routine> plan_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  const Index rows = problem.a.rows.extent();
  const Index depth = problem.a.columns.extent();
  const Index columns = problem.b.columns.extent();
  if (rows == 0 || depth == 0 || columns == 0) return plan_blocked_matmul(problem, kernels);

  if (auto strassen = problem.strassen ? plan_strassen_matmul(problem, kernels) : nullptr) return strassen;

  const bool swapped = columns < rows;
  const bool thin = swapped ? is_thin(columns, problem.a.columns, problem.a.rows, kernels.lanes, true)
                            : is_thin(rows, problem.b.rows, problem.b.columns, kernels.lanes, false);
  const bool tiny = std::max({rows, depth, columns}) <= tiny_side && is_small(problem, kernels);
  if (thin && !tiny && problem.a.dtype != DType::i8) return plan_thin_matmul(problem, kernels, swapped);
  if (auto interleaved = plan_interleaved_matmul(problem, kernels)) return interleaved;
  if (auto other_way = plan_swapped_matmul(problem, kernels)) return other_way;
  if (is_flat(problem, kernels) && !is_small(problem, kernels))
    return std::make_unique<InPlaceOrPanels>("flat", plan_thin_matmul(problem, kernels, false), problem, kernels);
  return plan_tiled_matmul(problem, kernels);
}

MatmulOutput::MatmulOutput(const MatmulProblem& problem, const Kernels& kernels)
    : problem_(problem), scatter_(kernels, problem.sums_type(), problem.output.dtype) {
  if (problem.bias) bias_ = {kernels, problem.bias->dtype, problem.bias->stride};
  if (problem.scale) scale_ = {kernels, problem.scale->dtype, problem.scale->stride};
}

Epilogue MatmulOutput::epilogue(const Operands& operands, Index product, Range columns, std::byte* buffer) const {
  const auto vector_of = [product](const MatmulProblem::Vectors& vectors, const std::byte* data) {
    return data + vectors.batch.offset(product) * size_of(vectors.dtype);
  };
  Epilogue epilogue;
  if (problem_.bias) {
    epilogue.bias = bias_.read(vector_of(*problem_.bias, operands.data[MatmulProblem::bias_operand]), columns, buffer);
  }
  if (problem_.scale) {
    epilogue.scale = scale_.read_floats(vector_of(*problem_.scale, operands.data[MatmulProblem::scale_operand]),
                                        columns, buffer + columns.size() * word_size);
  }
  return epilogue;
}

Block MatmulOutput::block(const Operands& operands, Index product, Range rows, Range columns) const {
  return block_of(problem_.output, operands.data[MatmulProblem::output_operand], product, rows,
                  shifted(columns, problem_.output_column.offset(product)));
}

DenseWeight::DenseWeight(const Matrices& weight, const Kernels& kernels, bool column_major)
    : given_(weight), copy_(kernels, weight.dtype, weight.dtype), column_major_(column_major) {
  const Index rows = weight.rows.extent();
  const Index columns = weight.columns.extent();
  dense_ = {weight.dtype,
            {weight.batch.extent(), rows * columns},
            {rows, column_major ? 1 : columns},
            {columns, column_major ? rows : 1}};
}

std::string DenseWeight::key() const {
  return join(column_major_ ? "column" : "row", "-major ", given_.dtype, " ",
              Dims{given_.batch.extent(), given_.rows.extent(), given_.columns.extent()});
}

Index DenseWeight::size() const {
  return given_.batch.extent() * given_.rows.extent() * given_.columns.extent() * copy_.to_size;
}

void DenseWeight::pack(std::byte* weight, std::byte* to, const Threads& threads) const {
  const Axis& outer = column_major_ ? given_.columns : given_.rows;
  const Axis& inner = column_major_ ? given_.rows : given_.columns;
  for_each_task(threads, workers_for(static_cast<double>(size()) / 16, threads), given_.batch.extent(),
                [&](Index matrix, int) {
                  copy_.gather({weight + given_.batch.offset(matrix) * copy_.from_size,
                                outer,
                                inner,
                                {0, outer.extent()},
                                {0, inner.extent()}},
                               to + dense_.batch.offset(matrix) * copy_.to_size, inner.extent());
                });
}

}  // namespace tilewright::detail
