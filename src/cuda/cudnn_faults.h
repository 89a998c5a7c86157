// Some versions of cuDNN can give wrong 3-D convolutions on the tensor cores (PyTorch issues 163539, 166480 and
// 167024). Plain float32 is at least as exact as either kind of arithmetic, so it takes their place.
#pragma once

#include <string>

#include "core/check.h"
#include "tilewright/dtype.h"

namespace tilewright::detail::gpu {

/// How cuDNN is asked to compute.
struct Arithmetic {
  DType dtype;
  bool tf32;
  std::string remark{};  ///< why it is not what was wanted, if it is not
};

/// `wanted`, or what serves in its place with that cudnn_version().
inline Arithmetic avoiding_faults(const Arithmetic& wanted, int version) {
  const bool wrong_16_bits = version >= 90800 && version < 91500;
  const bool wrong_tf32 = version >= 91002 && version < 91600;
  const bool widens = wanted.dtype != DType::f32 && wrong_16_bits;
  if (!widens && !(wanted.dtype == DType::f32 && wanted.tf32 && wrong_tf32)) return wanted;
  const bool tf32 = wanted.tf32 && !wrong_tf32;
  return {DType::f32, tf32,
          join("in ", tf32 ? "TF32" : "float32", ", because cuDNN ", version / 10000, ".", version / 100 % 100, ".",
               version % 100, " can give wrong ", widens ? "16-bit" : "TF32", " 3-D convolutions")};
}

}  // namespace tilewright::detail::gpu
