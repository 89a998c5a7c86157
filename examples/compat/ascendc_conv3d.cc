// An Ascend C Conv3D kernel and its host code. Six cores share the output unevenly, each loops over the batch, and the
// result is checked against a float64 reference.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "kernel_operator.h"
#include "lib/conv/conv3d/conv3d_api.h"
#include "tiling/tiling_api.h"

namespace {

// A 3x3x3 kernel with padding 1, and stride 2 along the depth.
constexpr int64_t kBatch = 2, kCin = 16, kDi = 9, kH = 7, kW = 9, kCout = 48, kK = 3, kStrideD = 2, kDo = 5;
constexpr int64_t kC0 = 16, kM = kH * kW, kCin1 = kCin / kC0, kCout1 = kCout / kC0;

int64_t InputOffset(int64_t n, int64_t c, int64_t d, int64_t m) {
  return (((n * kDi + d) * kCin1 + c / kC0) * kM + m) * kC0 + c % kC0;
}

int64_t OutputOffset(int64_t n, int64_t c, int64_t d, int64_t m) {
  return (((n * kDo + d) * kCout1 + c / kC0) * kM + m) * kC0 + c % kC0;
}

int64_t WeightOffset(int64_t co, int64_t ci, int64_t d, int64_t h, int64_t w) {
  return ((((d * kCin1 + ci / kC0) * kK + h) * kK + w) * kCout + co) * kC0 + ci % kC0;
}

struct CoreShare {
  int64_t co, singleCo, d, singleDo, m, singleM;
};

struct TilingData {
  optiling::TConv3DApiTiling conv;
  CoreShare cores[6];
};

template <ConvFormat format, typename T>
using Global = ConvApi::ConvType<AscendC::TPosition::GM, format, T>;

__global__ __aicore__ void conv3d_kernel(GM_ADDR x, GM_ADDR weight, GM_ADDR bias, GM_ADDR y, GM_ADDR tilingGm) {
  const auto* tiling = reinterpret_cast<__gm__ TilingData*>(tilingGm);
  const CoreShare core = tiling->cores[AscendC::GetBlockIdx()];
  AscendC::GlobalTensor<half> xGm, weightGm, biasGm, yGm;
  xGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(x));
  weightGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(weight));
  biasGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(bias));
  yGm.SetGlobalBuffer(reinterpret_cast<__gm__ half*>(y));

  AscendC::TPipe pipe;
  Conv3dApi::Conv3D<Global<ConvFormat::NDC1HWC0, half>, Global<ConvFormat::FRACTAL_Z_3D, half>,
                    Global<ConvFormat::NDC1HWC0, half>, Global<ConvFormat::ND, half>>
      conv;
  conv.Init(&tiling->conv);
  conv.SetWeight(weightGm[WeightOffset(core.co, 0, 0, 0, 0)]);
  conv.SetBias(biasGm[core.co]);
  conv.SetInputStartPosition(core.d * kStrideD, core.m);
  conv.SetSingleOutputShape(core.singleCo, core.singleDo, core.singleM);
  for (int64_t n = 0; n < kBatch; ++n) {
    conv.SetInput(xGm[InputOffset(n, 0, 0, 0)]);
    conv.IterateAll(yGm[OutputOffset(n, core.co, core.d, core.m)]);
    conv.End();
  }
}

bool MakeTiling(optiling::TConv3DApiTiling& result) {
  const platform_ascendc::PlatformAscendC platform(nullptr);
  Conv3dTilingApi::Conv3dTiling tiling(platform);
  tiling.SetOrgInputShape(kCin, kDi, kH, kW);
  tiling.SetOrgWeightShape(kCout, kK, kK, kK);
  tiling.SetSingleWeightShape(kCin, kK, kK, kK);
  tiling.SetSingleOutputShape(32, 3, kM);
  tiling.SetPadding(1, 1, 1, 1, 1, 1);
  tiling.SetStride(kStrideD, 1, 1);
  return tiling.GetTiling(result) != -1;
}

std::vector<half> Values(int64_t count) {
  static uint32_t state = 1;
  std::vector<half> values(count);
  for (half& value : values) {
    state = state * 1664525U + 1013904223U;
    value = static_cast<float>(state >> 16) / 32768 - 1;
  }
  return values;
}

double Reference(const half* x, const half* weight, int64_t n, int64_t co, int64_t d, int64_t m) {
  double sum = 0;
  for (int64_t tap = 0; tap < kK * kK * kK; ++tap) {
    const int64_t kd = tap / (kK * kK), kh = tap / kK % kK, kw = tap % kK;
    const int64_t di = d * kStrideD + kd - 1, hi = m / kW + kh - 1, wi = m % kW + kw - 1;
    if (di < 0 || di >= kDi || hi < 0 || hi >= kH || wi < 0 || wi >= kW) continue;
    for (int64_t ci = 0; ci < kCin; ++ci) {
      sum += double{x[InputOffset(n, ci, di, hi * kW + wi)]} * weight[WeightOffset(co, ci, kd, kh, kw)];
    }
  }
  return sum;
}

GM_ADDR Address(void* pointer) { return static_cast<GM_ADDR>(pointer); }

}  // namespace

int main() {
  // Channels are cut 32 + 16 and depth 3 + 2. The first three depths are cut again, in the middle of a row.
  TilingData tiling{.conv = {},
                    .cores = {{0, 32, 0, 3, 0, 40},
                              {0, 32, 0, 3, 40, 23},
                              {0, 32, 3, 2, 0, kM},
                              {32, 16, 0, 3, 0, 11},
                              {32, 16, 0, 3, 11, 52},
                              {32, 16, 3, 2, 0, kM}}};
  if (!MakeTiling(tiling.conv)) return 1;

  std::vector<half> x = Values(kBatch * kCin * kDi * kM), weight = Values(kCout * kCin * kK * kK * kK);
  std::vector<half> bias = Values(kCout), y(kBatch * kCout * kDo * kM, NAN);
  // On hardware: conv3d_kernel<<<6, nullptr, stream>>>(...).
  tilewright::ascendc::launch(6, conv3d_kernel, Address(x.data()), Address(weight.data()), Address(bias.data()),
                              Address(y.data()), Address(&tiling));

  double error = 0, norm = 0;
  for (int64_t i = 0; i < kBatch * kCout * kDo * kM; ++i) {
    const int64_t n = i / (kCout * kDo * kM), co = i / (kDo * kM) % kCout, d = i / kM % kDo, m = i % kM;
    const double expected = Reference(x.data(), weight.data(), n, co, d, m) + bias[co];
    error += std::pow(y[OutputOffset(n, co, d, m)] - expected, 2);
    norm += expected * expected;
  }
  std::printf("Conv3D: relative error %.1e\n", std::sqrt(error / norm));
  return std::sqrt(error / norm) <= 1e-3 ? 0 : 1;
}
