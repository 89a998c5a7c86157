#pragma once

#include "cpu/kernels/generic/column_blocks.h"
#include "cpu/kernels/generic/copy.h"
#include "cpu/kernels/generic/depthwise.h"
#include "cpu/kernels/generic/finish.h"
#include "cpu/kernels/generic/labels.h"
#include "cpu/kernels/generic/moments.h"
#include "cpu/kernels/generic/multiply.h"
#include "cpu/kernels/generic/normalize.h"
#include "cpu/kernels/generic/planar.h"
#include "cpu/kernels/generic/small.h"
#include "cpu/kernels/generic/softmax.h"
#include "cpu/kernels/generic/streaming.h"
#include "cpu/kernels/generic/thin.h"
#include "cpu/kernels/generic/winograd.h"

namespace tilewright::detail {
namespace {

/// Every kernel, built over V.
template <class V>
Kernels kernels_over(Isa isa) {
  return {.isa = isa,
          .lanes = V::lanes,
          .f32 = Product<V, FloatDot<V>>::multiplier(),
          .bf16 = Product<V, FloatDot<V>>::multiplier(),
          .i8 = Product<V, Int16Dot<V>>::multiplier(),
          .copy = copy_kernel<V>,
          .split_columns = move_column_blocks<V, true>,
          .join_columns = move_column_blocks<V, false>,
          .finish = finish_kernel<V>,
          .requantize = requantize_kernel<V>,
          .normalize = normalize_kernel<V>,
          .softmax = Softmax<V>::run,
          .small = SmallProducts<V>::run,
          .thin = thin_kernels<V>,
          .moments = moments<V>,
          .blend = Blend<V>::run,
          .combine = combine<V>,
          .signed_sum = signed_sum<V>,
          .add_weighted = add_weighted<V>,
          .winners = winners<V>,
          .contenders = contenders<V>,
          .depthwise = depthwise<V>,
          .depthwise_slice = DepthwiseSlice<V>::run,
          .planar = PlanarProduct<V>::run,
          .winograd = Winograd<V>::kernels()};
}

}  // namespace
}  // namespace tilewright::detail
