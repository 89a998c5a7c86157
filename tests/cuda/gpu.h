#pragma once

#include "tilewright/cuda.h"
#include "tilewright/error.h"

namespace tilewright::test {

inline bool has_gpu() {
  try {
    cuda::current_device();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tilewright::test
