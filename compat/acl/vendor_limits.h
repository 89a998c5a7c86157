// The vendor's documented limits: rules that Tilewright does not need, but that a program must keep to run on hardware.
#pragma once

#include <cstdint>

#include "compat/acl/status.h"

namespace tilewright::acl {

/// Whether TILEWRIGHT_ACL_LIMITS is "off".
bool limits_lifted();

template <typename... Parts>
void limit(bool holds, const Parts&... parts) {
  if (holds || limits_lifted()) return;
  fail(bad_argument, parts..., " (a vendor limit; TILEWRIGHT_ACL_LIMITS=off lifts it)");
}

void limit_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most);

}  // namespace tilewright::acl
