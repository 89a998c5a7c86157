// A format says how a logical tensor lies in a stored one; docs/formats.md gives the offsets. Logical shapes are always
// channels first: [N,C,D,H,W] or [N,C,H,W] (for weights, N is output channels and C is input channels per group), and
// [...,R,K] for ND and FRACTAL_NZ. A stored tensor may have any strides.
#pragma once

#include <cstdint>
#include <string_view>

#include "tilewright/tensor.h"

namespace tilewright {

enum class Format : std::uint8_t {
  ND,            ///< stored as the logical shape, of any rank
  NCHW,          ///< [N,C,H,W]
  NHWC,          ///< [N,H,W,C]
  NC1HWC0,       ///< [N,C1,H,W,C0]
  NCDHW,         ///< [N,C,D,H,W]
  NDHWC,         ///< [N,D,H,W,C]
  NDC1HWC0,      ///< [N,D,C1,H,W,C0]
  FRACTAL_Z,     ///< [C1*H*W,N1,16,C0]; also accepted unfolded, as [C1,H,W,N1,16,C0]
  FRACTAL_Z_3D,  ///< [D*C1*H*W,N1,16,C0]; also accepted unfolded, as [D,C1,H,W,N1,16,C0]
  FRACTAL_NZ,    ///< [...,K1,R1,16,C0]
};

std::string_view name_of(Format format);

/// The format of that name; "NZ" is short for "FRACTAL_NZ". Throws for an unknown name.
Format parse_format(std::string_view name);

/// Whether the format stores channels in blocks of C0, padded with zeros.
bool is_blocked(Format format);

/// The C0 used unless another is given: 32 for 1-byte types, otherwise 16.
constexpr std::int64_t default_c0(DType dtype) { return size_of(dtype) == 1 ? 32 : 16; }

/// The shape that stores `logical`. `c0` matters to blocked formats; `groups` to FRACTAL_Z and FRACTAL_Z_3D.
Dims stored_shape(Format format, const Dims& logical, std::int64_t c0 = 16, std::int64_t groups = 1);

/// The logical shape of a tensor stored in a format that is not blocked. Blocked formats lose it, so they throw.
Dims logical_shape(Format format, const Dims& stored);

}  // namespace tilewright
