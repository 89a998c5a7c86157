// The loop that every product runs: gather a strip of rows, multiply it by each panel, scatter it.
#pragma once

#include <algorithm>

#include "cpu/panels.h"
#include "cpu/scatter.h"

namespace tilewright::detail {

/// Some rows of a left side, times some columns of one matrix.
struct ProductTask {
  const Panels& panels;
  PanelSource source;
  Index matrix;
  Range columns;  ///< whole panels
  Index rows;
  Index strip;  ///< rows gathered at a time
  Sums sums;
  bool sums_hold_all_rows;  ///< if not, they hold one strip, which is enough only for a single block
  std::byte* totals;        ///< what panels.long_sum() needs for all the rows and columns
  Lookahead* lookahead = nullptr;
  /// If given, complete sums go here as Multiplier::rounded_type, and not to the scatter. Not for sums with laps.
  std::uint16_t* rounded = nullptr;
  Index rounded_pitch = 0;
  const Dequantizing* dequantizing = nullptr;  ///< the same for int32 sums; it counts from the task's corner
  const Finishing* finishing = nullptr;        ///< the same for float32 results, of a task with one panel and one strip
};

/// gather(rows, block) returns those rows' LeftRows for that block. scatter(rows, sums) takes their complete sums.
/// Rows count from the task's first.
template <class Gather, class Finish>
void run_product(const ProductTask& task, const Gather& gather, const Finish& scatter) {
  const Panels& panels = task.panels;
  const LongSum sum = panels.long_sum();
  for (Index block = 0; block < panels.blocks(); ++block) {
    const Index steps = panels.steps(block);
    const bool last = block + 1 == panels.blocks();
    for (Index row = 0; row < task.rows; row += task.strip) {
      const Range rows{row, std::min(row + task.strip, task.rows)};
      const Sums sums = task.sums.at(task.sums_hold_all_rows ? row : 0, 0);
      MultiplyArgs args{.left = gather(rows, block),
                        .panel = nullptr,
                        .panel_pitch = 0,
                        .sums = nullptr,
                        .sums_pitch = sums.pitch,
                        .rows = rows.size(),
                        .columns = 0,
                        .accumulate = sum.accumulates(block),
                        .distant_sums = task.sums_hold_all_rows && task.rows > task.strip,
                        .lookahead = task.lookahead,
                        .rounded_pitch = task.rounded_pitch};
      for (Index column = 0; column < task.columns.size(); column += panels.width()) {
        const Panels::Panel panel =
            panels.find(task.source, task.matrix, block, steps, task.columns, task.columns.begin + column, row == 0);
        args.panel = panel.data;
        args.panel_pitch = panel.pitch;
        args.sums = sums.at(0, column).data;
        args.columns = std::min(panels.width(), task.columns.size() - column);
        if (last && task.rounded != nullptr) args.rounded = task.rounded + row * task.rounded_pitch + column;
        Dequantizing part;
        if (last && task.dequantizing != nullptr) {
          part = task.dequantizing->from(row, column, panels.lanes());
          args.dequantizing = &part;
        }
        if (last) args.finishing = task.finishing;
        panels.multiplier().multiply(args);
      }
      sum.carry(block, sums, rows.size(), task.columns.size(),
                task.totals + sum.totals_size(row * task.columns.size()));
      if (last && task.rounded == nullptr && task.dequantizing == nullptr && task.finishing == nullptr)
        scatter(rows, sums);
    }
  }
}

/// For row-major results, `pitch` elements from row to row. `vectors` receives an entry for each vector of the columns.
Dequantizing dequantizing_rows(const Epilogue& epilogue, DType type, std::byte* corner, Index pitch, Index columns,
                               Index lanes, std::byte** vectors);

/// A pitch of at least `words` that keeps rows on cache lines and in different cache sets.
constexpr Index spread_pitch(Index words) {
  constexpr Index line = cache_line / word_size;
  const Index pitch = round_up(words, line);
  return pitch % (8 * line) == 0 ? pitch + line : pitch;
}

/// The panels of a matrix of `columns` that hold those `wanted`.
constexpr Range whole_panels(Range wanted, Index width, Index columns) {
  return {round_down(wanted.begin, width), std::min(round_up(wanted.end, width), columns)};
}

/// The most rows and columns that one task takes.
struct TaskShape {
  Index rows;
  Index columns;
};

/// Shrinks `shape`, in multiples of `unit`, until `batch` products of size `whole` spread evenly over the workers.
TaskShape share_out(TaskShape shape, TaskShape whole, TaskShape unit, Index batch, int workers);

/// Packs the whole weight into the scratch's shared part if it has one. Returns all the panels, or null.
const std::byte* packed_for_run(const Packing& packing, const Operands& operands, std::byte* weight,
                                const Scratch& scratch, const Threads& threads);

}  // namespace tilewright::detail
