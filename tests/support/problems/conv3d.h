#pragma once

#include <optional>

#include "reference/conv3d.h"
#include "reference/formats.h"
#include "support/expected.h"
#include "support/problem.h"
#include "tilewright/conv3d.h"

namespace tilewright::test {

struct Conv3dSpec {
  Shape input{};   ///< logical
  Shape weight{};  ///< logical
  reference::Conv3dParams params{};
  Format input_format = Format::NCDHW;
  Format weight_format = Format::NCDHW;
  Format output_format = Format::NCDHW;
  Data data = Data::reals;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
};

/// Those shapes and parameters, with any formats, data and algorithm.
Conv3dSpec draw_conv3d_spec(Random& random, const Shape& input, const Shape& weight,
                            const reference::Conv3dParams& params);
/// Any kernel, stride, dilation, padding and groups.
Conv3dSpec draw_small_conv3d(Random& random);
/// A layer as networks have them, large enough to cross cache blocks and to be shared among threads.
Conv3dSpec draw_large_conv3d(Random& random);

/// With what the tests of run_tile need to know.
struct Conv3dProblem {
  Problem problem;
  Conv3dConfig config;
  reference::Storage output_storage;
  Shape output_shape;  ///< logical
  Expected expected;   ///< stored
};

/// Types, C0 and bias are drawn. The padding of blocked inputs is NaN.
Conv3dProblem conv3d_problem(Random& random, const Conv3dSpec& spec);

Conv3dArgs conv3d_args(const Call& call);

}  // namespace tilewright::test
