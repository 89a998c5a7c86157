#include "cpu/panels.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"

namespace tilewright::detail {
namespace {

/// Longer blocks would pass over the sums less often, but push a tile's left rows out of the level 1 cache.
constexpr Index most_block_steps = 384;

DType lane_type(const Multiplier& multiplier) {
  if (multiplier.group == 1) return DType::f32;
  return multiplier.right_type == DType::bf16 ? DType::u32 : DType::i32;
}

Index steps_for(Index elements, const Multiplier& multiplier) {
  return std::max<Index>(1, (elements + multiplier.group - 1) >> __builtin_ctz(multiplier.group));
}

}  // namespace

Panels::Panels(const Kernels& kernels, const Multiplier& multiplier, DType source, const Cuts& cuts)
    : multiplier_(multiplier),
      isa_(kernels.isa),
      source_(source),
      lanes_(kernels.lanes),
      matrices_(cuts.matrices),
      columns_(cuts.columns),
      blocks_(cuts.blocks),
      block_steps_(cuts.block_steps),
      width_(even_piece(cuts.columns, multiplier.max_columns, kernels.lanes)),
      widen_(kernels, source, lane_type(multiplier)),
      copy_words_(kernels.copy(DType::i32, DType::i32)) {}

std::string Panels::describe_cuts() const {
  return join(name_of(isa_), " ", source_, " as ", multiplier_.right_type, ", ", matrices_, " x ", blocks_, " x ",
              block_steps_, " x ", columns_);
}

Index Panels::cached_columns() const {
  constexpr Index most = 1024;
  return even_piece(columns_, std::min(most, level2_cache_size() / 2 / column_size(block_steps_)), width_);
}

void Panels::pack(std::byte* weight, std::byte* to, const Threads& threads) const {
  const Index panels = ceil_div(columns_, width_);
  const int workers = workers_for(static_cast<double>(size()) / word_size / 4, threads);
  for_each_task(threads, workers, matrices_ * blocks_ * panels, [&](Index task, int) {
    const Quotient panel = divide(task, panels);
    const Quotient block = divide(panel.whole, blocks_);
    const Range columns = piece_of({0, columns_}, width_, panel.rest);
    pack_with_header(weight, block.whole, block.rest, columns,
                     to + panel.whole * block_size(columns_) + columns.begin * column_size(steps(block.rest)));
  });
}

const std::byte* Panels::find(const PanelSource& source, Index matrix, Index block, Range columns) const {
  const Index size = column_size(steps(block));
  if (source.packed != nullptr) {
    return source.packed + (matrix * blocks_ + block) * block_size(columns_) + columns.begin * size;
  }
  for (Index column = columns.begin; column < columns.end; column += width_) {
    pack_with_header(source.weight, matrix, block, {column, std::min(column + width_, columns.end)},
                     source.buffer + (column - columns.begin) * size);
  }
  return source.buffer;
}

void Panels::pack_with_header(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const {
  const Index width = padded(columns.size());
  pack_panel(weight, matrix, block, columns, to + width * column_size(0));
  if (multiplier_.write_header != nullptr) multiplier_.write_header(to, steps(block), width);
}

bool Panels::pack_as_words(const Block& from, std::byte* to) const {
  const Index group = multiplier_.group;
  if (source_ != multiplier_.right_type || !from.row_axis.is_plain() || !from.column_axis.is_plain()) return false;
  const Run down = from.row_axis.run_at(from.rows.begin);
  const Run across = from.column_axis.run_at(from.columns.begin);
  const std::byte* first = from.data + (down.offset + across.offset) * element_size();
  if (down.stride != 1 || from.rows.size() % group != 0 || across.stride % group != 0 ||
      reinterpret_cast<std::uintptr_t>(first) % word_size != 0) {
    return false;
  }
  copy_words_({first, 1, across.stride / group, to, padded(from.columns.size()), 1, from.rows.size() / group,
               from.columns.size()});
  return true;
}

std::byte* Panels::pack_steps(const Block& from, std::byte* to) const {
  const Index width = padded(from.columns.size());
  const Index steps = steps_for(from.rows.size(), multiplier_);
  const Index size = steps * width * word_size;
  if (width != from.columns.size() || from.rows.size() == 0) std::memset(to, 0, static_cast<std::size_t>(size));
  if (from.rows.size() == 0) return to + size;
  if (multiplier_.group == 1) {
    widen_.gather(from, to, width);
  } else if (!pack_as_words(from, to)) {
    constexpr Index height = 32;
    alignas(cache_line) std::array<std::int32_t, height * widest_panel> lanes;
    for (Index row = 0; row < from.rows.size(); row += height) {
      const Block part = from.part({row, std::min(row + height, from.rows.size())}, {0, from.columns.size()});
      const Index count = steps_for(part.rows.size(), multiplier_);
      if (width != from.columns.size() || count * multiplier_.group != part.rows.size()) {
        std::fill_n(lanes.begin(), count * multiplier_.group * width, 0);
      }
      widen_.gather(part, lanes.data(), width);
      multiplier_.interleave({lanes.data(), to + row / multiplier_.group * width * word_size, count, width});
    }
  }
  return to + size;
}

Panels::Cuts MatrixPanels::cut(const Multiplier& multiplier, const Matrices& matrices) {
  const Index steps = steps_for(matrices.depth.extent(), multiplier);
  const Index block_steps = std::min(steps, even_piece(steps, most_block_steps, cache_line / word_size));
  return {matrices.batch.extent(), matrices.columns.extent(), ceil_div(steps, block_steps), block_steps};
}

MatrixPanels::MatrixPanels(const Kernels& kernels, const Multiplier& multiplier, const Matrices& matrices)
    : Panels(kernels, multiplier, matrices.dtype, cut(multiplier, matrices)), matrices_(matrices) {}

std::string MatrixPanels::key() const {
  return join("matrix of depth ", matrices_.depth.extent(), ", ", describe_cuts());
}

Index MatrixPanels::steps(Index block) const { return steps_for(depth_of(block).size(), multiplier()); }

void MatrixPanels::pack_panel(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const {
  pack_steps({weight + matrices_.batch.offset(matrix) * element_size(), matrices_.depth, matrices_.columns,
              depth_of(block), columns},
             to);
}

}  // namespace tilewright::detail
