#pragma once

#include <cstdint>

#include "reference/swin.h"
#include "support/problem.h"

namespace tilewright::test {

struct SwinShape {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t head_size = 1;
  reference::Windows windows{};
};

SwinShape draw_small_swin(Random& random);

/// Either rank of x and either order of the weight. Some quantised values saturate.
reference::SwinInputs draw_swin_inputs(Random& random, const SwinShape& shape);

/// Types and strides are drawn, and `inputs` rounded to them. With `dense_type`, x, q, k and v have that type, and all
/// tensors are dense.
Problem swin_problem(Random& random, reference::SwinInputs inputs, std::optional<DType> dense_type = {});

/// The float form.
Problem swin_ln_qkv_problem(Random& random, const SwinShape& shape);

}  // namespace tilewright::test
