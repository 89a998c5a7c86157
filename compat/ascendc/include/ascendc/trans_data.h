#pragma once

#include <cstdint>

#include "ascendc/elements.h"
#include "ascendc/launch.h"
#include "ascendc/tensors.h"
#include "ascendc/trans_data_tiling.h"

namespace AscendC {

/// Each layout is the stored shape: a ge::Shape, or any range of integers.
template <typename U, typename S>
struct TransDataParams {
  U srcLayout;
  S dstLayout;
};

template <typename U, typename S>
TransDataParams(U, S) -> TransDataParams<U, S>;

/// Converts NCDHW to or from NDC1HWC0 or FRACTAL_Z_3D, bit for bit. Padding is written as zero. The tensors must not
/// overlap. In a launched kernel it runs on the block's thread, and elsewhere on all threads.
template <const TransDataConfig& config, typename T, typename U, typename S>
void TransData(const LocalTensor<T>& dstTensor, const LocalTensor<T>& srcTensor, const TransDataParams<U, S>& params) {
  namespace detail = tilewright::ascendc::detail;
  static_assert(detail::is_supported(config), "TransData converts NCDHW to or from NDC1HWC0 or FRACTAL_Z_3D");
  const tilewright::TensorDesc src(detail::dtype_of<T>(), detail::dims_of(params.srcLayout));
  const tilewright::TensorDesc dst(detail::dtype_of<T>(), detail::dims_of(params.dstLayout));
  detail::plan_conversion(config, src, dst)
      .run({.input = {elements(srcTensor, src.element_count(), "TransData srcTensor"), src},
            .output = {elements(dstTensor, dst.element_count(), "TransData dstTensor"), dst}},
           detail::current_block.launched ? tilewright::Threads(1) : tilewright::Threads());
}

/// No conversion needs scratch, so sharedTmpBuffer may be empty and is never touched.
template <const TransDataConfig& config, typename T, typename U, typename S>
void TransData(const LocalTensor<T>& dstTensor, const LocalTensor<T>& srcTensor,
               const LocalTensor<std::uint8_t>& /*sharedTmpBuffer*/, const TransDataParams<U, S>& params) {
  TransData<config>(dstTensor, srcTensor, params);
}

}  // namespace AscendC
