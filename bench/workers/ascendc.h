// Conv3D in Ascend C's formats: as a kernel with one block for each thread, and as the native call.
#pragma once

#include "kernel_operator.h"
#include "lib/conv/conv3d/conv3d_api.h"
#include "serve.h"
#include "tiling/tiling_api.h"

namespace bench {

inline optiling::TConv3DApiTiling tiling_for(const Job& job, const tilewright::ascendc::Conv3dBlock& largest) {
  const Indices x = job["x"].shape, w = job.integers("weight_shape");
  const Indices pad = job.integers("padding"), stride = job.integers("stride");
  Conv3dTilingApi::Conv3dTiling tiling{platform_ascendc::PlatformAscendC(nullptr)};
  tiling.SetOrgInputShape(w[1], x[1], x[3], x[4]);
  tiling.SetOrgWeightShape(w[0], w[2], w[3], w[4]);
  tiling.SetSingleWeightShape(w[1], w[2], w[3], w[4]);
  tiling.SetSingleOutputShape(largest.channels.size(), largest.depth.size(), largest.plane.size());
  tiling.SetPadding(pad[0], pad[0], pad[1], pad[1], pad[2], pad[2]);
  tiling.SetStride(stride[0], stride[1], stride[2]);
  optiling::TConv3DApiTiling result;
  if (tiling.GetTiling(result) == -1) throw Unsupported(tiling.GetErrorMessage());
  return result;
}

template <ConvFormat format>
using Halves = ConvApi::ConvType<AscendC::TPosition::GM, format, half>;

inline Routes ascendc_conv3d(const Job& job) {
  namespace ascendc = tilewright::ascendc;
  const Indices shape = job["y"].shape;
  const auto blocks = ascendc::split_conv3d(shape[0], job.integers("weight_shape")[0], shape[1], shape[3] * shape[4],
                                            tilewright::num_threads());
  const auto global = [&](const char* name) {
    AscendC::GlobalTensor<half> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<half*>(job[name].data()));
    return tensor;
  };
  const auto kernel = [blocks, tiling = tiling_for(job, blocks[0]), x = global("x"), weight = global("weight"),
                       bias = global("bias"), y = global("y")] {
    const ascendc::Conv3dBlock& block = blocks[static_cast<std::size_t>(AscendC::GetBlockIdx())];
    const AscendC::TPipe pipe;
    Conv3dApi::Conv3D<Halves<ConvFormat::NDC1HWC0>, Halves<ConvFormat::FRACTAL_Z_3D>, Halves<ConvFormat::NDC1HWC0>>
        conv;
    conv.Init(&tiling);
    conv.SetSingleOutputShape(block.channels.size(), block.depth.size(), block.plane.size());
    for (std::int64_t item = block.batch.begin; item < block.batch.end; ++item) {
      const ascendc::Conv3dOffsets at = ascendc::conv3d_offsets(tiling, block, item);
      conv.SetInput(x[at.input]);
      conv.SetWeight(weight[at.weight]);
      conv.SetBias(bias[at.bias]);
      conv.SetInputStartPosition(at.di_start, at.m_start);
      conv.IterateAll(y[at.output]);
      conv.End();
    }
  };
  const auto promise = job.integer("constant") != 0 ? std::make_shared<ascendc::ConstantWeights>() : nullptr;
  return {{"kernel", [kernel, promise, count = std::ssize(blocks)] { ascendc::launch(count, kernel); }}};
}

}  // namespace bench
