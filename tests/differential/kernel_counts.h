#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tilewright::test {

/// Puts a counter in front of every kernel in the library's table. Call it once, before any plan is made.
void count_kernels();

/// How often each has run, by instruction set and name. A kernel that several sets share is listed under the first.
std::map<std::string, std::int64_t> kernel_counts();

}  // namespace tilewright::test
