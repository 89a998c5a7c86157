#pragma once

#include <string>

namespace tilewright::detail {

/// A CPU is one of a core's hardware threads. A number that the system does not give is 0.
struct Cores {
  int allowed_cpus = 0;  ///< that the process may run on
  int allowed_cores = 0;
  int cpus = 0;  ///< of the whole machine
  int cores = 0;
  int slow_cores = 0;  ///< the efficiency cores among those allowed
};

/// On Linux, `root` is put in front of every path.
Cores read_cores(const std::string& root = "");

}  // namespace tilewright::detail
