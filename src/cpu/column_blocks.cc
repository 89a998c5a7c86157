#include "cpu/column_blocks.h"

#include <algorithm>
#include <optional>

#include "core/parallel.h"

namespace tilewright::detail {
namespace {

constexpr Index task_bytes = 128 << 10;
constexpr Index usual_band = 16;
constexpr Index least_rows = 8;

/// In bytes. Each CopyAxis leads from the plain side to the blocked one, whichever is the input.
struct Matrices {
  Index width;  ///< of a block
  Index bytes;  ///< of a row
  Index block_pitch;
  CopyAxis rows;
  Index zero_rows;
  CopyAxis layers;
  CopyAxis stacks;  ///< of layers
};

std::optional<Matrices> matrices_of(const Dims& shape, const Layout& plain, const Layout& blocked, Index size) {
  if (std::ssize(plain) != shape.size() || std::ssize(blocked) != shape.size()) return {};
  Matrices found{};
  std::vector<CopyAxis> others;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Axis& whole = plain[static_cast<std::size_t>(axis)];
    const Axis& cut = blocked[static_cast<std::size_t>(axis)];
    const Index extent = shape[axis];
    if (extent == 0 || !whole.is_plain() || whole.extent() != extent) return {};
    const CopyAxis steps{extent, whole.inner().stride * size, cut.inner().stride * size};
    const Index block = cut.inner().extent;
    if (found.width == 0 && block > 1 && steps.from == size && steps.to == size) {
      if (cut.extent() != round_up(extent, block)) return {};
      found.width = block * size;
      found.bytes = extent * size;
      found.block_pitch = extent > block ? cut.offset(block) * size : 0;
    } else if (cut.is_plain() && cut.extent() == extent) {
      others.push_back(steps);
    } else if (cut.is_plain() && found.zero_rows == 0) {
      found.rows = steps;
      found.zero_rows = cut.extent() - extent;
    } else {
      return {};
    }
  }
  others = joined(std::move(others));
  if (found.zero_rows == 0) {
    found.rows = others.front();
    others = joined({others.begin() + 1, others.end()});
  }
  if (others.size() > 2 || found.rows.to != found.width) return {};
  found.layers = others[0];
  found.stacks = others[1];
  return found;
}

class BlockedColumns final : public Routine {
 public:
  BlockedColumns(const Matrices& matrices, bool splits, ColumnBlockKernel kernel)
      : matrices_(matrices), splits_(splits), kernel_(kernel) {
    // Rows that fall in the same sets of the cache are taken fewer at a time, but a block is still written in
    // stretches.
    if (rows_collide(matrices.rows.from)) band_ = splits ? 512 / matrices.width : usual_band / 2;
  }

  [[nodiscard]] std::string_view name() const override { return "column blocks"; }

  void run(const Operands& operands, Workspace /*workspace*/, const Threads& threads) const override {
    const auto& [width, bytes, block_pitch, rows, zero_rows, layers, stacks] = matrices_;
    const Index row_bytes = round_up(bytes, width);
    const Index total = row_bytes * (rows.extent + zero_rows) * layers.extent * stacks.extent;
    const int workers = workers_for(static_cast<double>(total) / 8, threads);
    const Index rows_per_task = std::max(usual_band, std::min(task_bytes, total / workers) / row_bytes);
    const Index height = even_piece(rows.extent, rows_per_task, usual_band);
    const Index together = even_piece(layers.extent, std::max<Index>(1, rows_per_task / (rows.extent + zero_rows)));
    const Index down = ceil_div(rows.extent, height);
    const Index deep = ceil_div(layers.extent, together);
    for_each_task(threads, workers, stacks.extent * deep * down, [&](Index task, int) {
      const Quotient piece = divide(task, down);
      const Quotient stack = divide(piece.whole, deep);
      compute(operands, stack.whole, piece_of({0, matrices_.layers.extent}, together, stack.rest),
              piece_of({0, matrices_.rows.extent}, height, piece.rest));
    });
  }

 private:
  void compute(const Operands& operands, Index stack, Range layers, Range rows) const {
    const auto start_of = [&](Index CopyAxis::*side) {
      return stack * matrices_.stacks.*side + layers.begin * matrices_.layers.*side + rows.begin * matrices_.rows.*side;
    };
    const auto from = splits_ ? &CopyAxis::from : &CopyAxis::to;
    const auto to = splits_ ? &CopyAxis::to : &CopyAxis::from;
    kernel_({.from = operands.data[TransDataProblem::input_operand] + start_of(from),
             .to = operands.data[TransDataProblem::output_operand] + start_of(to),
             .pitch = matrices_.rows.from,
             .width = matrices_.width,
             .block_pitch = matrices_.block_pitch,
             .bytes = matrices_.bytes,
             .rows = rows.size(),
             .zero_rows = rows.end == matrices_.rows.extent ? matrices_.zero_rows : 0,
             .band = band_,
             .layers = layers.size(),
             .from_layer = matrices_.layers.*from,
             .to_layer = matrices_.layers.*to});
  }

  Matrices matrices_;
  bool splits_;
  ColumnBlockKernel kernel_;
  Index band_ = usual_band;
};

}  // namespace

std::unique_ptr<Routine> plan_column_blocks(const TransDataProblem& problem, const Kernels& kernels, bool splits) {
  if (problem.groups > 1) return nullptr;
  const std::optional<Matrices> matrices =
      matrices_of(problem.shape, (splits ? problem.input : problem.output).axes,
                  (splits ? problem.output : problem.input).axes, size_of(problem.dtype));
  if (!matrices || (matrices->width != 32 && matrices->width != 64) || matrices->rows.extent < least_rows)
    return nullptr;
  // Dense rows of one block are a plain copy.
  if (matrices->rows.from == matrices->width && matrices->bytes == matrices->width) return nullptr;
  // Tasks take bands of whole rows, so a few long ones would not spread over the threads.
  constexpr Index least_bands = 32;
  if (matrices->bytes > task_bytes / usual_band && matrices->rows.extent < least_bands * usual_band) return nullptr;
  return std::make_unique<BlockedColumns>(*matrices, splits, splits ? kernels.split_columns : kernels.join_columns);
}

}  // namespace tilewright::detail
