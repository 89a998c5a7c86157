#pragma once

#include <array>
#include <vector>

#include "core/integers.h"
#include "tilewright/tensor.h"

namespace tilewright::detail {

/// Output k of an axis is a weighted sum of the inputs in taps[k]. Both ends of those ranges never go back.
struct ZoomAxis {
  [[nodiscard]] const float* weights_of(Index output) const { return weights.data() + output * width; }
  /// The inputs that some outputs are made from.
  [[nodiscard]] Range reach(Range outputs) const { return {taps[outputs.begin].begin, taps[outputs.end - 1].end}; }

  std::vector<Range> taps;
  Index width = 1;  ///< the most taps
  std::vector<float> weights;
};

/// The operands are the input and the output. The input is [C,D,H,W], and so is the output, with one channel if it
/// holds labels.
struct ZoomProblem {
  TensorDesc input;
  TensorDesc output;
  std::array<ZoomAxis, 3> axes{};
};

}  // namespace tilewright::detail
