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
      widen_(kernels, output, is_float(output) ? DType::f32 : output) {}

FinishArgs Scatter::in_place(Sums sums, const Epilogue& epilogue, Index rows, Index columns) const {
  return {sums.data, sums.pitch, integer_,   epilogue.bias, epilogue.scale, nullptr,
          0,         sums.data,  sums.pitch, rows,          columns};
}

void Scatter::operator()(Sums sums, const Epilogue& epilogue, const Block& output) const {
  if (epilogue.accumulate) return accumulate(sums, epilogue, output);
  const bool finished = sums_are_results_ && epilogue.bias == nullptr && epilogue.scale == nullptr;
  if (output.column_axis.inner().stride != 1 || output.columns.size() == 1) {
    if (!finished) finish_wide_(in_place(sums, epilogue, output.rows.size(), output.columns.size()));
    return narrow_.scatter(sums.data, sums.pitch, output);
  }
  output.for_each_piece([&](Index row, Index column, const Run& down, const Run& across) {
    FinishArgs args = in_place(sums.at(row, column), epilogue.from(column), down.length, across.length);
    args.to = output.data + (down.offset + across.offset) * narrow_.to_size;
    args.to_pitch = down.stride;
    if (!finished || args.to != args.sums) finish_(args);
  });
}

void Scatter::accumulate(Sums sums, const Epilogue& epilogue, const Block& output) const {
  constexpr Index height = 16;
  constexpr Index width = 64;
  std::array<float, height * width> held;
  for (Index row = 0; row < output.rows.size(); row += height) {
    for (Index column = 0; column < output.columns.size(); column += width) {
      const Block part = output.part({row, std::min(row + height, output.rows.size())},
                                     {column, std::min(column + width, output.columns.size())});
      widen_.gather(part, held.data(), width);
      FinishArgs args = in_place(sums.at(row, column), epilogue.from(column), part.rows.size(), part.columns.size());
      args.addend = held.data();
      args.addend_pitch = width;
      finish_wide_(args);
      narrow_.scatter(args.to, sums.pitch, part);
    }
  }
}

}  // namespace tilewright::detail
