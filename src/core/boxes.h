// Any two layouts differ by a few strided boxes, which planning finds.
#pragma once

#include <vector>

#include "core/format_layout.h"

namespace tilewright::detail {

struct TransDataProblem {
  enum Operand { input_operand, output_operand };

  DType dtype;
  Dims shape;  ///< logical
  Index groups;
  FormatLayout input;
  FormatLayout output;
};

struct CopyAxis {
  Index extent;
  Index from;  ///< strides, in elements
  Index to;
};

struct Box {
  Index from = 0;  ///< offsets of the first element
  Index to = 0;
  std::vector<CopyAxis> axes{};
};

/// No box is empty.
struct Boxes {
  std::vector<Box> cleared{};  ///< set to zero before the others are written
  std::vector<Box> values{};
  std::vector<Box> padding{};  ///< set to zero
};

Boxes boxes_of(TransDataProblem problem);

/// Sorts the axes from the densest in the destination, and joins those that continue each other on both sides. There
/// are at least two in the result.
std::vector<CopyAxis> joined(std::vector<CopyAxis> axes);

}  // namespace tilewright::detail
