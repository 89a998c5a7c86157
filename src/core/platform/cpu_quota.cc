#include "core/platform/cpu_quota.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>

namespace tilewright::detail {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

bool lists_cpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != std::string::npos; }

/// mountinfo writes a space as \040, and so on.
std::string unescaped(std::string path) {
  for (std::size_t at = path.find('\\'); at != std::string::npos && at + 3 < path.size();
       at = path.find('\\', at + 1)) {
    const auto digit = [&](std::size_t place) { return path[at + place] - '0'; };
    path.replace(at, 4, 1, static_cast<char>(digit(1) * 64 + digit(2) * 8 + digit(3)));
  }
  return path;
}

/// The process's cgroup, from lines of "number:controllers:path". Empty if it has none of that version.
std::string own_group(const std::string& root, bool version2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (version2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// A group without a quota has "max" or -1 in its place.
double quota_of_group(const std::string& folder, bool version2) {
  double time = 0;
  double period = 0;
  if (version2) {
    std::ifstream(folder + "/cpu.max") >> time >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : unlimited;
}

/// `folder` shows the group `top`, which in a container is often the process's own.
double quota_in_mount(const std::string& folder, const std::string& top, const std::string& group, bool version2) {
  const std::string prefix = top == "/" ? "" : top;
  // A group outside the process's cgroup namespace is written with "..".
  if (group.empty() || !(group + "/").starts_with(prefix + "/") || (group + "/").starts_with("/../")) return unlimited;
  double least = quota_of_group(folder, version2);
  for (std::string below = group.substr(prefix.size()); !below.empty(); below.erase(below.rfind('/'))) {
    least = std::min(least, quota_of_group(folder + below, version2));
  }
  return least;
}

[[maybe_unused]] double least_quota(const std::string& root) {
  double least = unlimited;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped, top, folder, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    const bool version2 = type == "cgroup2";
    if (!version2 && !lists_cpu(options)) continue;
    least =
        std::min(least, quota_in_mount(root + unescaped(folder), unescaped(top), own_group(root, version2), version2));
  }
  return least;
}

}  // namespace

int CpuQuota::bound(int threads) const {
  const bool unasked = std::ranges::find(unasked_counts, threads) != unasked_counts.end();
  return cpus > 0 && unasked ? std::min(threads, cpus) : threads;
}

int useful_threads(const Cores& cores) {
  const int fast = cores.allowed_cores - cores.slow_cores;
  return cores.slow_cores > 0 && cores.slow_cores < 2 * fast ? fast : 0;
}

CpuQuota read_cpu_quota(const std::string& root) {
  const Cores cores = read_cores(root);
#ifdef __linux__
  double least = least_quota(root);
#else
  double least = unlimited;
#endif
  if (const int useful = useful_threads(cores); useful > 0) least = std::min<double>(least, useful);
  if (least > std::numeric_limits<int>::max()) return {};
  return {static_cast<int>(std::ceil(least)), {cores.allowed_cpus, cores.allowed_cores, cores.cpus, cores.cores}};
}

}  // namespace tilewright::detail
