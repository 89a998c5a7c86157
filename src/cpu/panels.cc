#include "cpu/panels.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"

namespace tilewright::detail {
namespace {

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
      entry_size_(multiplier.group * size_of(multiplier.right_type)),
      widen_(kernels, source, multiplier.group == 1 ? multiplier.right_type : source),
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

Panels::Panel Panels::find(const PanelSource& source, Index matrix, Index block, Index steps, Range columns,
                           Index column, bool first_use) const {
  const Range own{column, std::min(column + width_, columns.end)};
  const Index width = padded(own.size());
  if (source.packed != nullptr) {
    return {source.packed + (matrix * blocks_ + block) * block_size(columns_) + column * column_size(steps), width};
  }
  if (source.weight_pitch != 0 && width == own.size()) {
    const Block part = *source_of(source.weight, matrix, block, own);
    return {part.data + (part.rows.begin * source.weight_pitch + column) * word_size, source.weight_pitch};
  }
  std::byte* to = source.buffer + (column - columns.begin) * column_size(steps);
  if (first_use) pack_with_header(source.weight, matrix, block, own, to);
  return {to, width};
}

void Panels::prefetch(const PanelSource& source, Index matrix, Index block, Range columns, Index part, Index parts,
                      PrefetchList& list) const {
  const auto share_of = [&](Index total) { return Range{total * part / parts, total * (part + 1) / parts}; };
  if (source.packed != nullptr) {
    const Range bytes = share_of(padded(columns.size()) * column_size(steps(block)));
    list.add(find(source, matrix, block, steps(block), columns, columns.begin, false).data + bytes.begin, bytes.size());
  } else if (const std::optional<Block> whole = source_of(source.weight, matrix, block, columns)) {
    const Block rows = whole->row_axis.inner().stride == 1 ? whole->transposed() : *whole;
    list.add(rows.part(share_of(rows.rows.size()), {0, rows.columns.size()}), element_size());
  }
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
  const Index width = padded(from.columns.size());
  if (width != from.columns.size())
    std::memset(to, 0, static_cast<std::size_t>(from.rows.size() / group * width * word_size));
  copy_words_({first, 1, across.stride / group, to, width, 1, from.rows.size() / group, from.columns.size()});
  return true;
}

std::byte* Panels::pack_steps(const Block& from, std::byte* to) const {
  const Index width = padded(from.columns.size());
  const Index steps = steps_for(from.rows.size(), multiplier_);
  const Index size = steps * width * entry_size_;
  const auto clear = [&] { std::memset(to, 0, static_cast<std::size_t>(size)); };
  if (from.rows.size() == 0) {
    clear();
  } else if (multiplier_.group == 1) {
    if (width != from.columns.size()) clear();
    widen_.gather(from, to, width);
  } else if (from.row_axis.is_plain() && from.column_axis.is_plain() && from.column_axis.inner().stride == 1) {
    const Run down = from.row_axis.run_at(from.rows.begin);
    multiplier_.interleave({from.data + (down.offset + from.columns.begin) * element_size(), down.stride,
                            from.rows.size(), from.columns.size(), to, width});
  } else if (!pack_as_words(from, to)) {
    constexpr Index height = 64;
    alignas(cache_line) std::array<std::uint16_t, height * widest_panel> rows;
    for (Index row = 0; row < from.rows.size(); row += height) {
      const Block part = from.part({row, std::min(row + height, from.rows.size())}, {0, from.columns.size()});
      widen_.gather(part, rows.data(), width);
      multiplier_.interleave({rows.data(), width, part.rows.size(), part.columns.size(),
                              to + row / multiplier_.group * width * word_size, width});
    }
  }
  return to + size;
}

Panels::Cuts MatrixPanels::cut(const Multiplier& multiplier, const Matrices& matrices) {
  const Index steps = steps_for(matrices.depth.extent(), multiplier);
  const Index block_steps = block_steps_for(steps);
  return {matrices.batch.extent(), matrices.columns.extent(), ceil_div(steps, block_steps), block_steps};
}

MatrixPanels::MatrixPanels(const Kernels& kernels, const Multiplier& multiplier, const Matrices& matrices)
    : Panels(kernels, multiplier, matrices.dtype, cut(multiplier, matrices)), matrices_(matrices) {}

std::string MatrixPanels::key() const {
  return join("matrix of depth ", matrices_.depth.extent(), ", ", describe_cuts());
}

Index MatrixPanels::steps(Index block) const { return steps_for(depth_of(block).size(), multiplier()); }

void MatrixPanels::pack_panel(std::byte* weight, Index matrix, Index block, Range columns, std::byte* to) const {
  pack_steps(*source_of(weight, matrix, block, columns), to);
}

std::optional<Block> MatrixPanels::source_of(std::byte* weight, Index matrix, Index block, Range columns) const {
  return Block{weight + matrices_.batch.offset(matrix) * element_size(), matrices_.depth, matrices_.columns,
               depth_of(block), columns};
}

Index MatrixPanels::pitch_in_place() const {
  const bool readable =
      matrices_.dtype == DType::f32 && matrices_.depth.extent() > 0 && matrices_.columns.inner().stride == 1;
  return readable ? matrices_.depth.inner().stride : 0;
}

}  // namespace tilewright::detail
