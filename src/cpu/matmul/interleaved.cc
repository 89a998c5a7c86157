// Where the batch is a tensor's innermost axis, each cache line holds one element of many products. A task turns the
// same tile of a group of products into separate matrices with vector transposes, and gives those to another routine.
#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"
#include "cpu/matmul/algorithms.h"
#include "cpu/panels.h"

namespace tilewright::detail {
namespace {

using enum MatmulProblem::Operand;
using Matrices = MatmulProblem::Matrices;

constexpr Index least_group = 4;
constexpr Index most_group = 16;
/// A tile may pass the usual size rather than grow very narrow, or take only a part of each cache line.
constexpr Index usual_staged_bytes = 600 << 10;
constexpr Index most_staged_bytes = 1700 << 10;
constexpr Index row_unit = 24;
constexpr Index column_unit = 32;

bool is_interleaved(const Matrices& matrices) {
  return matrices.batch.inner().stride == 1 && matrices.batch.extent() >= least_group &&
         matrices.rows.inner().stride != 1 && matrices.columns.inner().stride != 1;
}

struct Tile {
  Index products;
  Index rows;
  Index columns;
};

bool has_closer_rows(const Matrices& matrices) {
  return std::abs(matrices.rows.inner().stride) < std::abs(matrices.columns.inner().stride);
}

/// The tiles of a group of products, as they lie in the scratch. They keep the order of rows and columns, so that the
/// caller's memory is crossed along its lines.
Matrices staged(const Matrices& given, Index products, Index rows, Index columns) {
  // An odd number of lines keeps the matrices in different cache sets.
  const Index per_line = cache_line / size_of(given.dtype);
  const Index pitch = (ceil_div(rows * columns, per_line) | 1) * per_line;
  if (has_closer_rows(given)) return {given.dtype, {products, pitch}, {rows, 1}, {columns, rows}};
  return {given.dtype, {products, pitch}, {rows, columns}, {columns, 1}};
}

Index staged_size(const Matrices& given, Index products, Index rows, Index columns) {
  if (!is_interleaved(given)) return 0;
  return products * staged(given, products, rows, columns).batch.inner().stride * size_of(given.dtype);
}

/// The largest tile that fits, if any does. A side is cut only if that makes a staged operand smaller.
std::optional<Tile> tile_for(const MatmulProblem& problem, Index least_columns) {
  const Index depth = problem.a.columns.extent();
  const Tile whole{problem.a.batch.extent(), problem.a.rows.extent(), problem.b.columns.extent()};
  const bool cuts_rows = is_interleaved(problem.a) || is_interleaved(problem.output);
  const bool cuts_columns = is_interleaved(problem.b) || is_interleaved(problem.output);
  Tile tile{std::min(whole.products, most_group), whole.rows, whole.columns};
  // Each band of rows reads the whole right side.
  const Index least_rows = is_interleaved(problem.output) ? row_unit : 2 * row_unit;
  for (;;) {
    const Index bytes = staged_size(problem.a, tile.products, tile.rows, depth) +
                        staged_size(problem.b, tile.products, depth, tile.columns) +
                        staged_size(problem.output, tile.products, tile.rows, tile.columns);
    if (bytes <= usual_staged_bytes) return tile;
    const bool can_cut_rows = cuts_rows && tile.rows > least_rows;
    const bool can_cut_columns = cuts_columns && tile.columns > least_columns;
    // The output is written in stretches along its closer side.
    const bool is_upright = is_interleaved(problem.output) && has_closer_rows(problem.output);
    if (can_cut_rows &&
        (!can_cut_columns || (is_upright ? tile.rows > 3 * tile.columns : 2 * tile.rows >= tile.columns))) {
      tile.rows = round_up(ceil_div(tile.rows, 2), row_unit);
    } else if (can_cut_columns) {
      tile.columns = round_up(ceil_div(tile.columns, 2), least_columns);
    } else if (bytes <= most_staged_bytes) {
      return tile;
    } else if (tile.products >= 2 * least_group) {
      tile.products /= 2;
    } else {
      return {};
    }
  }
}

/// A tile has too few rows to pay for packing its right side, if the kernel can read that from the level 2 cache.
bool needs_no_panels(const MatmulProblem& problem, Tile tile) {
  const Index depth = problem.a.columns.extent();
  return problem.a.dtype == DType::f32 && problem.b.dtype == DType::f32 && depth <= most_block_steps &&
         tile.columns <= level2_cache_size() / 4 / word_size / depth;
}

/// An element that is used often may as well be fetched on its own, if staging it would leave only a narrow tile. That
/// costs most where each has a cache line to itself.
bool gains(const MatmulProblem& problem, Tile tile) {
  const bool is_sparse = problem.a.batch.extent() * size_of(problem.a.dtype) >= cache_line;
  const Index often_left = is_sparse ? 512 : 256;
  const Index often_right = is_sparse ? 1024 : 256;
  return is_interleaved(problem.output) ||
         (is_interleaved(problem.a) &&
          (problem.b.columns.extent() < often_left || tile.rows >= 4 * row_unit || needs_no_panels(problem, tile))) ||
         (is_interleaved(problem.b) && (problem.a.rows.extent() < often_right || tile.columns >= 2 * column_unit));
}

class InterleavedMatmul final : public Routine {
 public:
  InterleavedMatmul(const MatmulProblem& problem, const Kernels& kernels, Tile tile)
      : problem_(problem),
        kernels_(kernels),
        weight_(problem_.b, kernels, false),
        whole_{problem.a.batch.extent(), problem.a.rows.extent(), problem.b.columns.extent()},
        tile_(tile),
        depth_(problem.a.columns.extent()) {
    const auto plan = needs_no_panels(problem, tile) ? plan_small_matmul : plan_tiled_matmul;
    for (std::size_t index = 0; index < methods_.size(); ++index) {
      const auto side = [index](Index whole, Index most, int bit) {
        return (index >> bit & 1) != 0 ? whole % most : most;
      };
      const Tile some{side(whole_.products, tile.products, 0), side(whole_.rows, tile.rows, 1),
                      side(whole_.columns, tile.columns, 2)};
      if (some.products == 0 || some.rows == 0 || some.columns == 0) continue;
      methods_[index] = plan(problem_of(some, (index & 8) != 0), kernels);
      method_size_ = std::max(method_size_, methods_[index]->needs().total(1).most);
    }
    ScratchMap map;
    map.add(static_cast<Index>(method_size_));
    a_at_ = map.add(staged_size(problem.a, tile.products, tile.rows, depth_));
    b_at_ = map.add(staged_size(problem.b, tile.products, depth_, tile.columns));
    output_at_ = map.add(staged_size(problem.output, tile.products, tile.rows, tile.columns));
    needs_ = {map.size(), map.size()};
  }

  [[nodiscard]] std::string_view name() const override { return "interleaved"; }
  [[nodiscard]] std::string tiles() const override {
    return join(tile_.rows, " rows x ", tile_.columns, " columns of ", tile_.products, " products at a time");
  }
  [[nodiscard]] ScratchNeeds needs() const override { return needs_; }
  [[nodiscard]] const Packing* packing() const override { return &weight_; }

  void run(const Operands& operands, Workspace workspace, const Threads& threads) const override {
    const double work = static_cast<double>(whole_.products) * static_cast<double>(whole_.rows + 4) *
                        static_cast<double>((depth_ + 4) * ceil_div(whole_.columns, kernels_.lanes));
    const Scratch scratch(workspace, needs_, workers_for(work, threads), false);
    const Index down = ceil_div(whole_.rows, tile_.rows);
    const Index across = ceil_div(whole_.columns, tile_.columns);
    const Index tasks = ceil_div(whole_.products, tile_.products) * down * across;
    for_each_task(threads, scratch.workers, tasks, [&](Index task, int worker) {
      const Quotient column = divide(task, across);
      const Quotient row = divide(column.whole, down);
      compute(operands, piece_of({0, whole_.products}, tile_.products, row.whole),
              piece_of({0, whole_.rows}, tile_.rows, row.rest),
              piece_of({0, whole_.columns}, tile_.columns, column.rest), scratch.of(worker));
    });
  }

 private:
  [[nodiscard]] MatmulProblem problem_of(Tile tile, bool packed) const {
    const auto first = [](const Axis& axis, Index count) { return Axis(count, axis.inner().stride); };
    const auto part = [&](const Matrices& given, Index rows, Index columns) {
      if (is_interleaved(given)) return staged(given, tile.products, rows, columns);
      return Matrices{given.dtype, first(given.batch, tile.products), first(given.rows, rows),
                      first(given.columns, columns)};
    };
    MatmulProblem problem = problem_;
    problem.a = part(problem_.a, tile.rows, depth_);
    problem.b = part(packed ? weight_.dense() : problem_.b, depth_, tile.columns);
    problem.output = part(problem_.output, tile.rows, tile.columns);
    return problem;
  }

  /// Between a group's tiles in the caller's memory and in the scratch.
  void turn(const Matrices& given, std::byte* corner, std::byte* buffer, Index products, Index rows, Index columns,
            bool inward) const {
    const Index pitch = staged(given, products, rows, columns).batch.inner().stride;
    Level outer{rows, given.rows.inner().stride};
    Level inner{columns, given.columns.inner().stride};
    if (has_closer_rows(given)) std::swap(outer, inner);
    kernels_.copy(given.dtype, given.dtype)(inward ? CopyArgs{corner, 1, inner.stride, buffer, pitch, 1, products,
                                                              inner.extent, outer.extent, outer.stride, inner.extent}
                                                   : CopyArgs{buffer, pitch, 1, corner, 1, inner.stride, products,
                                                              inner.extent, outer.extent, inner.extent, outer.stride});
  }

  void compute(const Operands& operands, Range products, Range rows, Range columns, std::byte* scratch) const {
    const auto corner = [&](const Matrices& given, std::byte* data, Index row, Index column) {
      return data + (given.batch.offset(products.begin) + given.rows.offset(row) + given.columns.offset(column)) *
                        size_of(given.dtype);
    };
    const auto input = [&](const Matrices& given, std::byte* data, Range down, Range across, Index buffer) {
      std::byte* first = corner(given, data, down.begin, across.begin);
      if (!is_interleaved(given)) return first;
      turn(given, first, scratch + buffer, products.size(), down.size(), across.size(), true);
      return scratch + buffer;
    };
    const auto vectors = [&](const std::optional<MatmulProblem::Vectors>& given, std::byte* data) -> std::byte* {
      if (!given) return nullptr;
      return data + (given->batch.offset(products.begin) + columns.begin * given->stride) * size_of(given->dtype);
    };
    std::byte* output = corner(problem_.output, operands.data[output_operand], rows.begin, columns.begin);
    const bool turns_output = is_interleaved(problem_.output);
    const Operands part{{input(problem_.a, operands.data[a_operand], rows, {0, depth_}, a_at_),
                         input(weight_.layout(operands), DenseWeight::data(operands), {0, depth_}, columns, b_at_),
                         vectors(problem_.bias, operands.data[bias_operand]),
                         vectors(problem_.scale, operands.data[scale_operand]),
                         turns_output ? scratch + output_at_ : output}};
    const std::size_t index = (products.size() < tile_.products ? 1 : 0) + (rows.size() < tile_.rows ? 2 : 0) +
                              (columns.size() < tile_.columns ? 4 : 0) + (operands.packed != nullptr ? 8 : 0);
    methods_[index]->run(part, {scratch, method_size_}, Threads(1));
    if (turns_output)
      turn(problem_.output, output, scratch + output_at_, products.size(), rows.size(), columns.size(), false);
  }

  MatmulProblem problem_;
  const Kernels& kernels_;
  DenseWeight weight_;
  Tile whole_;
  Tile tile_;
  Index depth_;
  /// The bits of an index say: the last products, the last rows, the last columns, and a packed weight.
  std::array<std::unique_ptr<Routine>, 16> methods_;
  std::size_t method_size_ = 0;
  Index a_at_, b_at_, output_at_;
  ScratchNeeds needs_;
};

}  // namespace

std::unique_ptr<Routine> plan_interleaved_matmul(const MatmulProblem& problem, const Kernels& kernels) {
  const auto is_even = [](const Matrices& each) { return each.batch.is_plain() && is_plain(each); };
  const auto has_plain_batch = [](const auto& vectors) { return !vectors || vectors->batch.is_plain(); };
  const bool any = is_interleaved(problem.a) || is_interleaved(problem.b) || is_interleaved(problem.output);
  const bool suits = any && is_even(problem.a) && is_even(problem.b) && is_even(problem.output) &&
                     has_plain_batch(problem.bias) && has_plain_batch(problem.scale) &&
                     problem.b.batch.extent() == problem.a.batch.extent() &&
                     problem.output.columns.extent() == problem.b.columns.extent();
  const std::optional<Tile> tile = suits ? tile_for(problem, column_unit) : std::nullopt;
  if (!tile || !gains(problem, *tile)) return nullptr;
  // Each tile reads all the left side's rows. Where those are many, the widest panel is worth fewer products at a time.
  const bool wants_width = is_interleaved(problem.b) && !is_interleaved(problem.a) && !is_interleaved(problem.output) &&
                           problem.a.dtype == DType::f32 && problem.a.rows.extent() >= 128 &&
                           kernels.f32.max_columns == widest_panel;
  return std::make_unique<InterleavedMatmul>(problem, kernels,
                                             wants_width ? tile_for(problem, widest_panel).value_or(*tile) : *tile);
}

}  // namespace tilewright::detail
