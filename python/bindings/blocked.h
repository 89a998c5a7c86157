#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "call.h"

namespace tilewright::python {

/// A blocked tensor's last extent is its C0. An argument `c0` that says otherwise is a mistake.
inline void check_c0(const Call& call, std::optional<std::int64_t> c0, const char* name, const TensorDesc& blocked) {
  if (c0 && blocked.rank() > 0 && blocked.shape.back() != *c0) {
    call.argument("c0", {}).fail("is " + std::to_string(*c0) + ", but " + name + " has shape " +
                                 to_string(blocked.shape));
  }
}

}  // namespace tilewright::python
