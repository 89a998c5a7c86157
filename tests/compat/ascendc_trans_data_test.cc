#include "kernel_operator.h"
#include "reference/formats.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/refusal.h"
#include "tiling/tiling_api.h"

namespace tilewright::test {
namespace {

using AscendC::DataFormat;
using AscendC::LocalTensor;
using AscendC::TransDataConfig;

constexpr TransDataConfig to_volume{DataFormat::NCDHW, DataFormat::NDC1HWC0};
constexpr TransDataConfig from_volume{DataFormat::NDC1HWC0, DataFormat::NCDHW};
constexpr TransDataConfig to_weight{DataFormat::NCDHW, DataFormat::FRACTAL_Z_3D};
constexpr TransDataConfig from_weight{DataFormat::FRACTAL_Z_3D, DataFormat::NCDHW};

/// The least scratch, or nothing if the query returns false.
std::optional<std::uint32_t> least_scratch(const Shape& src, const Shape& dst, ge::DataType type = ge::DT_FLOAT16,
                                           const TransDataConfig& config = to_volume) {
  std::uint32_t most = 0, least = 1;
  const platform_ascendc::PlatformAscendC platform(nullptr);
  if (!AscendC::GetTransDataMaxMinTmpSize(platform, ge::Shape(src), ge::Shape(dst), type, config, most, least))
    return {};
  EXPECT_LE(least, most);
  return least;
}

template <typename T>
LocalTensor<T> local(const TestTensor& tensor, int missing = 0) {
  return {static_cast<T*>(tensor.data()), static_cast<std::uint64_t>(tensor.desc().element_count() - missing)};
}

/// Converts with scratch of exactly the minimum, against a guard page.
template <typename T, const TransDataConfig& config>
void check(DType dtype, ge::DataType type, const Array& from, const Array& to) {
  const auto least = least_scratch(from.shape, to.shape, type, config);
  ASSERT_TRUE(least.has_value());
  const GuardedBuffer scratch = dirty_workspace(*least);
  const TestTensor src(dtype, from), dst(TensorDesc(dtype, to_dims(to.shape)));
  AscendC::TransData<config>(local<T>(dst), local<T>(src),
                             {reinterpret_cast<std::uint8_t*>(scratch.bytes().data()), *least},
                             AscendC::TransDataParams{ge::Shape(from.shape), ge::Shape(to.shape)});
  EXPECT_TRUE(equal(dst.read(), to)) << name_of(dtype);
}

template <typename T>
void check_all_four(DType dtype, ge::DataType type, int c0 = 16) {
  const Array plain = Random(0).integers({17, 19, 2, 3, 5}, 1, 255);
  const reference::Storage volume{Format::NDC1HWC0, c0}, weight{Format::FRACTAL_Z_3D, c0, 1, true};
  check<T, to_volume>(dtype, type, plain, reference::pack(volume, plain));
  check<T, from_volume>(dtype, type, reference::pack(volume, plain, 7), plain);
  check<T, to_weight>(dtype, type, plain, reference::pack(weight, plain));
  check<T, from_weight>(dtype, type, reference::pack(weight, plain, 7), plain);
}

TEST(AscendTransData, EveryConversionOfEveryType) {
  check_all_four<half>(DType::f16, ge::DT_FLOAT16);
  check_all_four<bfloat16_t>(DType::bf16, ge::DT_BF16);
  check_all_four<float>(DType::f32, ge::DT_FLOAT);
  check_all_four<float>(DType::f32, ge::DT_FLOAT, 8);
  check_all_four<std::int16_t>(DType::i16, ge::DT_INT16);
  check_all_four<std::uint16_t>(DType::u16, ge::DT_UINT16);
}

TEST(AscendTransData, TheQueryRefusesWhatIsNotConverted) {
  const Shape plain{1, 16, 2, 4, 4}, packed{1, 2, 1, 4, 4, 16};
  EXPECT_TRUE(least_scratch(plain, packed));
  for (const ge::DataType type : {ge::DT_INT8, ge::DT_INT32, ge::DT_UINT32, ge::DT_INT64, ge::DT_DOUBLE, ge::DT_BOOL}) {
    EXPECT_FALSE(least_scratch(plain, packed, type)) << type;
  }
  EXPECT_FALSE(least_scratch(plain, plain, ge::DT_FLOAT16, {DataFormat::NCDHW, DataFormat::NCDHW}));
  EXPECT_FALSE(least_scratch({1, 16, 4, 4}, {1, 1, 4, 4, 16}, ge::DT_FLOAT16, {DataFormat::NCHW, DataFormat::NC1HWC0}));
  EXPECT_FALSE(
      least_scratch(packed, {2, 1, 4, 4, 1, 16, 16}, ge::DT_FLOAT16, {DataFormat::NDC1HWC0, DataFormat::FRACTAL_Z_3D}));
  EXPECT_FALSE(least_scratch(packed, plain));
  EXPECT_FALSE(least_scratch({1, 17, 2, 4, 4}, packed));
  EXPECT_FALSE(least_scratch({1, -16, 2, 4, 4}, packed));
  EXPECT_FALSE(least_scratch(plain, {1, 2, 2, 4, 4, 8}));
  EXPECT_FALSE(least_scratch(plain, {}));
  EXPECT_FALSE(least_scratch(Shape(20, 1), packed));
}

TEST(AscendTransData, TheKernelChecksItsTensors) {
  const std::array plain{1, 16, 2, 4, 4};
  const std::array packed{1, 2, 1, 4, 4, 16};
  const TestTensor src(TensorDesc(DType::f16, {512})), dst(src.desc());
  const auto convert = [&](const LocalTensor<half>& to, const LocalTensor<half>& from) {
    return [=] { AscendC::TransData<to_volume>(to, from, AscendC::TransDataParams{plain, packed}); };
  };
  EXPECT_NO_THROW(convert(local<half>(dst), local<half>(src))());
  EXPECT_TRUE(refuses(convert(local<half>(dst, 1), local<half>(src)), {"dstTensor", "512", "511"}));
  EXPECT_TRUE(refuses(convert(local<half>(dst), local<half>(src)[1]), {"srcTensor", "512", "511"}));
  EXPECT_TRUE(refuses(convert(local<half>(dst), local<half>(dst)), {"overlap"}));
}

TEST(AscendTensors, ElementsAndViews) {
  const TestTensor tensor(DType::bf16, Array({3}, {1, 2, 3}));
  const LocalTensor<bfloat16_t> tail = local<bfloat16_t>(tensor)[1];
  EXPECT_EQ(tail.GetSize(), 2);
  tail.SetValue(1, tail.GetValue(0) * 2.25F);
  EXPECT_TRUE(equal(tensor.read(), Array({3}, {1, 2, 4.5})));
  EXPECT_TRUE(refuses([&] { tail.SetValue(2, 0); }, {"SetValue"}));
  EXPECT_TRUE(refuses([&] { tail[3]; }, {"LocalTensor[]"}));
}

TEST(AscendTransData, TheDocumentedQueryInATilingFunction) {
  std::uint32_t most = 1, least = 2;
  const auto tile = [&](gert::TilingContext* context) -> ge::graphStatus {
    auto* info = context->GetPlatformInfo();
    if (info == nullptr) return ge::GRAPH_FAILED;
    const auto platform = platform_ascendc::PlatformAscendC(info);
    const bool found =
        AscendC::GetTransDataMaxMinTmpSize(platform, ge::Shape({1, 16, 2, 4, 4}), ge::Shape({1, 2, 1, 4, 4, 16}),
                                           ge::DataType::DT_FLOAT16, to_volume, most, least);
    return found ? ge::GRAPH_SUCCESS : ge::GRAPH_FAILED;
  };
  gert::TilingContext context;
  EXPECT_EQ(tile(&context), ge::GRAPH_SUCCESS);
  EXPECT_EQ(most, least);
}

}  // namespace
}  // namespace tilewright::test
