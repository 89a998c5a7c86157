// The CPU time that a container grants. OpenMP and PyTorch count the machine's CPUs whatever the quota, and a team that
// is larger than the quota is stopped for most of every period. A hybrid CPU's fast cores are a limit of the same kind.
#pragma once

#include <array>
#include <string>

#include "core/platform/cores.h"

namespace tilewright::detail {

struct CpuQuota {
  /// `threads`, or no more than the quota if that is a count which a library chooses unasked. None tells whether its
  /// count was asked for, so any other count is taken to have been.
  [[nodiscard]] int bound(int threads) const;

  /// The tightest quota of the process's cgroup and those above it, in CPUs and rounded up, or useful_threads() if
  /// that is less. 0 if there is neither.
  int cpus = 0;
  /// The numbers of CPUs and of cores, both of those that the process may run on and of the whole machine.
  std::array<int, 4> unasked_counts{};
};

/// The fast cores, if the slow ones are better left out; else 0. Work that is cut evenly waits for the slowest core,
/// which has about 0.4 of a fast one's speed, so slow cores surely pay only if there are twice as many.
int useful_threads(const Cores& cores);

/// Reads cgroups of version 1 and 2. `root` is put in front of every path. What cannot be read sets no quota.
CpuQuota read_cpu_quota(const std::string& root = "");

}  // namespace tilewright::detail
