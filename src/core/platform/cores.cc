#include "core/platform/cores.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <set>
#include <vector>

#ifdef _WIN32
#include "core/platform/windows_api.h"
#elif defined(__APPLE__)
#include "core/platform/sysctl.h"
#else
#include <sched.h>
#endif

namespace tilewright::detail {

#ifdef _WIN32
Cores read_cores(const std::string& /*root*/) {
  using Core = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<std::byte> records(bytes);
  if (GetLogicalProcessorInformationEx(RelationProcessorCore, reinterpret_cast<Core*>(records.data()), &bytes) == 0)
    return {};
  // A mask that leaves nothing out says nothing of the other groups of 64 CPUs.
  DWORD_PTR mask = 0;
  DWORD_PTR whole = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &mask, &whole) == 0 || mask == whole) mask = ~DWORD_PTR{0};
  Cores found;
  std::vector<int> classes;
  for (DWORD at = 0; at < bytes;) {
    const Core& core = *reinterpret_cast<const Core*>(&records[at]);
    at += core.Size;
    const GROUP_AFFINITY& cpus = core.Processor.GroupMask[0];
    ++found.cores;
    found.cpus += std::popcount(cpus.Mask);
    if ((cpus.Mask & mask) == 0 || (cpus.Group > 0 && ~mask != 0)) continue;
    found.allowed_cpus += std::popcount(cpus.Mask & mask);
    classes.push_back(core.Processor.EfficiencyClass);
  }
  found.allowed_cores = static_cast<int>(classes.size());
  if (!classes.empty())
    found.slow_cores = found.allowed_cores - static_cast<int>(std::ranges::count(classes, std::ranges::max(classes)));
  return found;
}
#elif defined(__APPLE__)
Cores read_cores(const std::string& /*root*/) {
  const auto number = [](const char* name) { return static_cast<int>(sysctl_number(name)); };
  const int cpus = number("hw.logicalcpu");
  const int cores = number("hw.physicalcpu");
  return {cpus, cores, cpus, cores, number("hw.perflevel1.physicalcpu")};
}
#else
namespace {

/// From a file such as "0-3,8".
std::set<int> listed_cpus(const std::string& path) {
  std::set<int> cpus;
  std::ifstream file(path);
  for (int first = 0; file >> first; file.ignore()) {
    int last = first;
    if (file.peek() == '-') file.ignore() >> last;
    while (first <= last) cpus.insert(first++);
  }
  return cpus;
}

}  // namespace

Cores read_cores(const std::string& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) CPU_ZERO(&allowed);
  const std::set<int> slow = listed_cpus(root + "/sys/devices/cpu_atom/cpus");
  Cores found{.allowed_cpus = CPU_COUNT(&allowed)};
  std::set<std::string> cores, allowed_cores;
  for (const int cpu : listed_cpus(root + "/sys/devices/system/cpu/online")) {
    std::string core;
    std::ifstream(root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
        core;
    if (core.empty()) continue;
    ++found.cpus;
    cores.insert(core);
    if (CPU_ISSET(cpu, &allowed) && allowed_cores.insert(core).second && slow.contains(cpu)) ++found.slow_cores;
  }
  found.cores = static_cast<int>(cores.size());
  found.allowed_cores = static_cast<int>(allowed_cores.size());
  return found;
}
#endif

}  // namespace tilewright::detail
