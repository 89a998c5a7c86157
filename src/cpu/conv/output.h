#pragma once

#include "cpu/conv/boxes.h"
#include "cpu/scatter.h"

namespace tilewright::detail {

/// Finishes the sums of a box of positions, and writes them to a convolution's output.
class ConvOutput {
 public:
  ConvOutput(const ConvProblem& problem, const Kernels& kernels);

  /// `sums` has a row per position of region.box, in row-major order, and a column per channel. It is overwritten.
  /// `buffer` has room for a float per channel.
  void write(const Operands& operands, const ConvRegion& region, Sums sums, std::byte* buffer) const;

 private:
  const ConvProblem& problem_;
  Scatter scatter_;
  ColumnReader bias_;
  Converter zeros_;
};

}  // namespace tilewright::detail
