#pragma once

#include "reference/conv_transpose3d.h"
#include "support/problems/volume.h"

namespace tilewright::test {

struct ConvTranspose3dSpec {
  Shape input{};  ///< logical
  Shape weight{};
  reference::ConvTranspose3dParams params{};
  Format input_format = Format::NCDHW;
  Format output_format = Format::NCDHW;
  Data data = Data::reals;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  Activation activation{};
};

/// Those shapes and parameters, with any formats, data, algorithm and activation.
ConvTranspose3dSpec draw_conv_transpose3d_spec(Random& random, const Shape& input, const Shape& weight,
                                               const reference::ConvTranspose3dParams& params);
/// Any kernel, stride, dilation, paddings and groups.
ConvTranspose3dSpec draw_small_conv_transpose3d(Random& random);

Problem conv_transpose3d_problem(Random& random, const ConvTranspose3dSpec& spec);

}  // namespace tilewright::test
