#include "compat/acl/vendor_limits.h"

#include <cstdlib>
#include <string_view>

namespace tilewright::acl {

bool limits_lifted() {
  const char* setting = std::getenv("TILEWRIGHT_ACL_LIMITS");
  return setting != nullptr && std::string_view(setting) == "off";
}

void limit_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  limit(least <= value && value <= most, name, " must be from ", least, " to ", most, ", got ", value);
}

}  // namespace tilewright::acl
