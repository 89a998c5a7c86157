// What the host and kernel sides of Conv3D share. Each enumeration is one type under all its documented names.
#pragma once

#include <cstdint>

namespace AscendC {

enum class TPosition : std::uint8_t { GM, CO1 };

}  // namespace AscendC

namespace ConvCommonApi {

using AscendC::TPosition;
enum class ConvFormat : std::uint8_t { ND, NCDHW, NDC1HWC0, FRACTAL_Z_3D };
enum class ConvDtype : std::uint8_t { FLOAT16, BF16, FLOAT32, FLOAT = FLOAT32 };

}  // namespace ConvCommonApi

using ConvCommonApi::ConvFormat;  // NOLINT(misc-unused-using-decls)

namespace optiling {

/// Filled by Conv3dTiling::GetTiling and not to be edited. It may be copied as bytes.
struct TConv3DApiTiling {
  std::uint64_t singleCoreDo = 0, singleCoreM = 0;
  std::uint64_t orgDo = 0, orgHo = 0, orgWo = 0;
  std::uint64_t orgDi = 0, orgHi = 0, orgWi = 0;
  std::uint32_t groups = 0, singleCoreCo = 0, orgCo = 0, orgCi = 0;
  std::uint32_t kernelD = 0, kernelH = 0, kernelW = 0;
  std::uint32_t strideD = 0, strideH = 0, strideW = 0;
  std::uint32_t dilationD = 0, dilationH = 0, dilationW = 0;
  std::uint32_t padHead = 0, padTail = 0, padUp = 0, padDown = 0, padLeft = 0, padRight = 0;
  std::uint32_t seal = 0;  ///< lets Init tell that the rest is as GetTiling left it
};

}  // namespace optiling

namespace AscendC::tiling {

using optiling::TConv3DApiTiling;  // NOLINT(misc-unused-using-decls)

}  // namespace AscendC::tiling
