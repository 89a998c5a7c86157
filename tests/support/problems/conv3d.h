#pragma once

#include <functional>
#include <optional>

#include "reference/conv3d.h"
#include "support/problems/volume.h"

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
  std::optional<DType> dtype{};  ///< of every tensor; drawn if left out
  bool dense = false;            ///< otherwise the tensors may have any strides
  Residual residual = Residual::none;
  std::optional<DType> residual_type{};
  Activation activation{};
  bool statistics = false;
  std::optional<NormSpec> input_norm{};
  double packing_share = 0;
  bool packs_for_size = false;
};

/// Those shapes and parameters, with any formats, data and algorithm.
Conv3dSpec draw_conv3d_spec(Random& random, const Shape& input, const Shape& weight,
                            const reference::Conv3dParams& params);
/// Any kernel, stride, dilation, padding and groups.
Conv3dSpec draw_small_conv3d(Random& random);
/// A layer as networks have them, large enough to cross cache blocks and to be shared among threads.
Conv3dSpec draw_large_conv3d(Random& random);
/// In float16, with panels of that type.
Conv3dSpec draw_few_output_conv3d(Random& random);

/// Every group has one input and one output channel.
Conv3dSpec draw_depthwise_conv3d(Random& random);
/// Has 1 to 4 input channels, as a network's first layer.
Conv3dSpec draw_few_channel_conv3d(Random& random);
/// Channels first at stride 1, mostly with lines that are contiguous. Some are depthwise or pointwise.
Conv3dSpec draw_planar_conv3d(Random& random);
/// Winograd forced, with any groups, padding, and window that it takes. Half have a plain 3x3 plane kernel.
Conv3dSpec draw_winograd_conv3d(Random& random);
/// `spec` with any residual, activation, statistics and input norm.
Conv3dSpec draw_fusions(Random& random, Conv3dSpec spec);

/// The convolution of `spec` on dense tensors, without bias and fused layers.
Conv3dConfig dense_config(const Conv3dSpec& spec, Isa isa = Isa::automatic);

using Convolve = std::function<Array(const Array& input, const Array& weight, const std::optional<Array>& bias)>;

struct Summation {
  bool small_integers;
  ConvAlgorithm algorithm;
  std::int64_t terms;  ///< of one output, at most
};

/// What float32 may make of `convolve`, on an input that has errors of its own.
Expected expected_convolution(const Convolve& convolve, const Expected& x, const Array& w,
                              const std::optional<Array>& bias, const Summation& summation);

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

/// check_problem on `cases` specs from `draw`.
void check_conv3d(int cases, const std::function<Conv3dSpec(Random&)>& draw);

}  // namespace tilewright::test
