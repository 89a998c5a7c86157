#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// Triples are depth, height, width.
struct Conv3dParams {
  std::array<std::int64_t, 3> stride{1, 1, 1};
  std::array<std::int64_t, 3> pad_before{};
  std::array<std::int64_t, 3> pad_after{};
  std::array<std::int64_t, 3> dilation{1, 1, 1};
  std::int64_t groups = 1;
};

/// [N,Cin,D,H,W] with [Cout,Cin/groups,kD,kH,kW] gives [N,Cout,Do,Ho,Wo], not rounded.
Array conv3d(const Array& input, const Array& weight, const std::optional<Array>& bias, const Conv3dParams& params);

}  // namespace tilewright::reference
