// Ascend C TransData: the host asks for the scratch size, and a kernel packs one batch item per core from NCDHW to
// NDC1HWC0. Every slot is checked against the format's offset formula.
#include <cstdint>
#include <cstdio>
#include <vector>

#include "kernel_operator.h"
#include "tiling/tiling_api.h"

namespace {

constexpr int64_t kBatch = 3, kC = 20, kD = 2, kH = 4, kW = 4, kC0 = 16, kC1 = 2;
constexpr int64_t kPlainSize = kC * kD * kH * kW, kPackedSize = kD * kC1 * kH * kW * kC0;
constexpr AscendC::TransDataConfig kConfig{AscendC::DataFormat::NCDHW, AscendC::DataFormat::NDC1HWC0};

ge::Shape PlainShape() { return ge::Shape({1, kC, kD, kH, kW}); }
ge::Shape PackedShape() { return ge::Shape({1, kD, kC1, kH, kW, kC0}); }

__global__ __aicore__ void pack_kernel(__gm__ half* plain, __gm__ half* packed, uint32_t tmpSize) {
  std::vector<uint8_t> tmp(tmpSize);
  const AscendC::LocalTensor<half> src(plain + AscendC::GetBlockIdx() * kPlainSize, kPlainSize);
  const AscendC::LocalTensor<half> dst(packed + AscendC::GetBlockIdx() * kPackedSize, kPackedSize);
  const AscendC::TransDataParams<ge::Shape, ge::Shape> params{PlainShape(), PackedShape()};
  AscendC::TransData<kConfig>(dst, src, AscendC::LocalTensor<uint8_t>(tmp.data(), tmpSize), params);
}

}  // namespace

int main() {
  const gert::TilingContext context;
  const platform_ascendc::PlatformAscendC platform(context.GetPlatformInfo());
  uint32_t maxValue = 0, minValue = 0;
  if (!AscendC::GetTransDataMaxMinTmpSize(platform, PlainShape(), PackedShape(), ge::DataType::DT_FLOAT16, kConfig,
                                          maxValue, minValue)) {
    return 1;
  }

  // Element i holds i + 1, which float16 keeps exactly up to 2048.
  std::vector<half> plain(kBatch * kPlainSize), packed(kBatch * kPackedSize, -1);
  for (int64_t i = 0; i < kBatch * kPlainSize; ++i) plain[i] = static_cast<float>(i + 1);
  tilewright::ascendc::launch(kBatch, pack_kernel, plain.data(), packed.data(), minValue);

  int wrong = 0;
  for (int64_t slot = 0; slot < kBatch * kPackedSize; ++slot) {
    const int64_t m = slot / kC0 % (kH * kW), block = slot / (kC0 * kH * kW);
    const int64_t c = block % kC1 * kC0 + slot % kC0, d = block / kC1 % kD, n = block / (kC1 * kD);
    const int64_t expected = c < kC ? ((n * kC + c) * kD + d) * kH * kW + m + 1 : 0;
    wrong += packed[slot] != static_cast<float>(expected);
  }
  std::printf("TransData: %d wrong of %zu, with %u bytes of scratch\n", wrong, packed.size(), minValue);
  return wrong == 0 ? 0 : 1;
}
