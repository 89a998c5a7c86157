// Which conversions TransData makes, and how much scratch they need. The host query and the kernel share one check.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ascendc/platform.h"
#include "tilewright/error.h"
#include "tilewright/trans_data.h"

namespace AscendC {

enum class DataFormat : std::uint8_t { ND = 0, NZ, NCHW, NC1HWC0, NHWC, NCDHW, NDC1HWC0, FRACTAL_Z_3D };

struct TransDataConfig {
  DataFormat srcFormat;
  DataFormat dstFormat;
};

}  // namespace AscendC

namespace tilewright::ascendc::detail {

constexpr bool is_supported(const AscendC::TransDataConfig& config) {
  using AscendC::DataFormat;
  const auto packs = [](DataFormat plain, DataFormat blocked) {
    return plain == DataFormat::NCDHW && (blocked == DataFormat::NDC1HWC0 || blocked == DataFormat::FRACTAL_Z_3D);
  };
  return packs(config.srcFormat, config.dstFormat) || packs(config.dstFormat, config.srcFormat);
}

/// For the formats of a supported conversion.
constexpr Format native_format(AscendC::DataFormat format) {
  if (format == AscendC::DataFormat::NCDHW) return Format::NCDHW;
  return format == AscendC::DataFormat::NDC1HWC0 ? Format::NDC1HWC0 : Format::FRACTAL_Z_3D;
}

inline std::optional<DType> native_type(ge::DataType type) {
  switch (type) {
    case ge::DT_FLOAT16:
      return DType::f16;
    case ge::DT_BF16:
      return DType::bf16;
    case ge::DT_FLOAT:
      return DType::f32;
    case ge::DT_INT16:
      return DType::i16;
    case ge::DT_UINT16:
      return DType::u16;
    default:
      return std::nullopt;
  }
}

template <typename Extents>
Dims dims_of(const Extents& extents) {
  Dims dims;
  for (const auto extent : extents) dims.push_back(static_cast<std::int64_t>(extent));
  return dims;
}

inline Dims dims_of(const ge::Shape& shape) { return dims_of(shape.GetDims()); }

/// Plans a supported conversion. Throws if the shapes disagree.
inline TransData plan_conversion(const AscendC::TransDataConfig& config, const TensorDesc& src, const TensorDesc& dst) {
  TransData plan({.input = src,
                  .output = dst,
                  .input_format = native_format(config.srcFormat),
                  .output_format = native_format(config.dstFormat)});
  const std::int64_t c0 = (config.srcFormat == AscendC::DataFormat::NCDHW ? dst : src).shape.back();
  if (c0 != 16 && !(c0 == 8 && src.dtype == DType::f32)) {
    throw Error("TransData: C0 must be 16 (for float, 16 or 8), got " + std::to_string(c0));
  }
  return plan;
}

}  // namespace tilewright::ascendc::detail

namespace AscendC {

/// The bytes of scratch that TransData needs at least and can use at most. For a type or a pair of formats that it does
/// not convert, or shapes that disagree, this returns false and sets neither.
inline bool GetTransDataMaxMinTmpSize(const platform_ascendc::PlatformAscendC& /*platform*/, const ge::Shape& srcShape,
                                      const ge::Shape& dstShape, const ge::DataType dataType,
                                      const TransDataConfig& config, std::uint32_t& maxValue, std::uint32_t& minValue) {
  namespace detail = tilewright::ascendc::detail;
  const std::optional<tilewright::DType> dtype = detail::native_type(dataType);
  if (!dtype || !detail::is_supported(config)) return false;
  try {
    const tilewright::WorkspaceSize size =
        detail::plan_conversion(config, {*dtype, detail::dims_of(srcShape)}, {*dtype, detail::dims_of(dstShape)})
            .workspace();
    maxValue = static_cast<std::uint32_t>(size.most);
    minValue = static_cast<std::uint32_t>(size.least);
    return true;
  } catch (const tilewright::Error&) {
    return false;
  }
}

}  // namespace AscendC
