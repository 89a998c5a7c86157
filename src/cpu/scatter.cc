#include "cpu/scatter.h"

#include <array>

namespace tilewright::detail {
namespace {

DType wide_type(DType output) { return output == DType::i32 ? DType::i32 : DType::f32; }

}  // namespace

Scatter::Scatter(const Kernels& kernels, DType sums, DType output)
    : integer_(sums == DType::i32),
      sums_are_results_(sums == wide_type(output)),
      finish_(kernels.finish(output)),
      finish_wide_(kernels.finish(wide_type(output))),
      narrow_(kernels, wide_type(output), output),
      widen_(size_of(output) == 2 ? kernels.copy(output, DType::f32) : nullptr) {}

FinishArgs Scatter::in_place(Sums sums, const Epilogue& epilogue, Index rows, Index columns) const {
  return {sums.data, sums.pitch, integer_, epilogue, nullptr, 0, sums.data, sums.pitch, rows, columns};
}

void Scatter::operator()(Sums sums, const Epilogue& epilogue, const Block& output) const {
  if (output.column_axis.inner().stride != 1 || output.columns.size() == 1) {
    finish(sums, epilogue, output.rows.size(), output.columns.size());
    return store(sums, output);
  }
  const bool finished = sums_are_results_ && epilogue.is_empty();
  output.for_each_piece([&](Index row, Index column, const Run& down, const Run& across) {
    FinishArgs args = in_place(sums.at(row, column), epilogue.from(column), down.length, across.length);
    args.to = output.data + (down.offset + across.offset) * narrow_.to_size;
    args.to_pitch = down.stride;
    if (!finished || args.to != args.sums) finish_(args);
  });
}

void Scatter::finish(Sums sums, const Epilogue& epilogue, Index rows, Index columns, const Addend* addend) const {
  if (addend == nullptr) {
    if (!sums_are_results_ || !epilogue.is_empty()) finish_wide_(in_place(sums, epilogue, rows, columns));
    return;
  }
  constexpr Index height = 32;
  constexpr Index width = 64;
  alignas(cache_line) std::array<float, height * width> held;
  for (Index row = 0; row < rows; row += height) {
    for (Index column = 0; column < columns; column += width) {
      const Block part =
          addend->block.part({row, std::min(row + height, rows)}, {column, std::min(column + width, columns)});
      addend->widen.gather(part, held.data(), width);
      FinishArgs args = in_place(sums.at(row, column), epilogue.from(column), part.rows.size(), part.columns.size());
      args.addend = held.data();
      args.addend_pitch = width;
      finish_wide_(args);
    }
  }
}

void Scatter::round(Sums results, Index rows, Index columns) const {
  if (widen_ == nullptr) return;
  constexpr Index height = 64;
  constexpr Index width = 64;
  alignas(cache_line) std::array<std::uint16_t, height * width> rounded;
  for (Index row = 0; row < rows; row += height) {
    for (Index column = 0; column < columns; column += width) {
      std::byte* corner = results.at(row, column).data;
      const Index down = std::min(height, rows - row);
      const Index across = std::min(width, columns - column);
      narrow_.kernel({corner, results.pitch, 1, rounded.data(), across, 1, down, across});
      widen_({rounded.data(), across, 1, corner, results.pitch, 1, down, across});
    }
  }
}

}  // namespace tilewright::detail
