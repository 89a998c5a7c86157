#pragma once

#include <optional>

#include "support/problems/volume.h"

namespace tilewright::test {

struct GroupNormSpec {
  Shape shape{};  ///< logical
  NormSpec norm{};
  Format input_format = Format::NCDHW;  ///< ignored when in place
  Format output_format = Format::NCDHW;
  Residual residual = Residual::none;
  bool in_place = false;  ///< the input is the output, so the residual cannot be
  Data data = Data::reals;
  std::optional<DType> dtype{};  ///< of every tensor; drawn if left out
  std::optional<DType> residual_type{};
};

/// That shape, with any norm, formats and residual.
GroupNormSpec draw_group_norm_spec(Random& random, const Shape& shape);

Problem group_norm_problem(Random& random, const GroupNormSpec& spec);

}  // namespace tilewright::test
