#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "reference/array.h"

namespace tilewright::reference {

/// Triples are depth, height, width.
struct ConvTranspose3dParams {
  std::array<std::int64_t, 3> stride{1, 1, 1};
  std::array<std::int64_t, 3> padding{};
  std::array<std::int64_t, 3> output_padding{};
  std::array<std::int64_t, 3> dilation{1, 1, 1};
  std::int64_t groups = 1;
};

/// [N,Cin,D,H,W] with [Cin,Cout/groups,kD,kH,kW] gives [N,Cout,Do,Ho,Wo], not rounded.
Array conv_transpose3d(const Array& input, const Array& weight, const std::optional<Array>& bias,
                       const ConvTranspose3dParams& params);

}  // namespace tilewright::reference
