#pragma once

#include <sys/sysctl.h>

#include <cstddef>

namespace tilewright::detail {

/// One of macOS's numbers, of 32 or 64 bits. 0 if there is none of that name.
inline long long sysctl_number(const char* name) {
  long long number = 0;
  std::size_t size = sizeof number;
  return sysctlbyname(name, &number, &size, nullptr, 0) == 0 ? number : 0;
}

}  // namespace tilewright::detail
