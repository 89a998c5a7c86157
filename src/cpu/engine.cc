#include "cpu/engine.h"

namespace tilewright::detail {

Dequantizing dequantizing_rows(const Epilogue& epilogue, DType type, std::byte* corner, Index pitch, Index columns,
                               Index lanes, std::byte** vectors) {
  const Index size = size_of(type);
  for (Index at = 0; at * lanes < columns; ++at) vectors[at] = corner + at * lanes * size;
  return {.epilogue = epilogue, .type = type, .vectors = vectors, .row_pitch = pitch * size};
}

TaskShape share_out(TaskShape shape, TaskShape whole, TaskShape unit, Index batch, int workers) {
  // With this many tasks each, workers that end one task apart lose little.
  constexpr Index plenty = 12;
  if (whole.rows <= shape.rows && whole.columns <= shape.columns && workers == 1) return whole;
  for (;;) {
    shape = {even_piece(whole.rows, shape.rows, unit.rows), even_piece(whole.columns, shape.columns, unit.columns)};
    const Index tasks = batch * ceil_div(whole.rows, shape.rows) * ceil_div(whole.columns, shape.columns);
    if (tasks % workers == 0 || tasks >= plenty * workers) return shape;
    if (shape.rows > unit.rows && (shape.rows >= shape.columns || shape.columns == unit.columns)) {
      shape.rows -= unit.rows;
    } else if (shape.columns > unit.columns) {
      shape.columns -= unit.columns;
    } else {
      return shape;
    }
  }
}

const std::byte* packed_for_run(const Packing& packing, const Operands& operands, std::byte* weight,
                                const Scratch& scratch, const Threads& threads) {
  if (scratch.shared == nullptr) return operands.packed;
  packing.pack(weight, scratch.shared, threads);
  return scratch.shared;
}

}  // namespace tilewright::detail
