#pragma once

#include "reference/formats.h"
#include "support/problem.h"

namespace tilewright::test {

struct TransDataSpec {
  Shape logical{};
  reference::Storage from{};
  reference::Storage to{};
  DType dtype = DType::f16;
};

/// The usual C0 or another, folded or not.
reference::Storage draw_storage(Random& random, Format format, std::int64_t groups = 1);

/// Any type of 1, 2 or 4 bytes.
TransDataSpec draw_trans_data_spec(Random& random, const Shape& logical, Format from, Format to,
                                   std::int64_t groups = 1);

/// The elements are random bits, NaNs with payloads among them, and the input's padding is not zero.
Problem trans_data_problem(Random& random, const TransDataSpec& spec);

}  // namespace tilewright::test
