#include "core/platform/cpu_features.h"

#include <algorithm>
#include <array>
#include <vector>

#ifdef _WIN32
#include "core/platform/windows_api.h"
#elif defined(__APPLE__)
#include "core/platform/sysctl.h"
#else
#include <sys/auxv.h>
#include <unistd.h>
#endif

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tilewright::detail {

#ifdef __x86_64__
namespace {

/// `word` counts from EAX.
bool has_bits(unsigned leaf, unsigned subleaf, std::size_t word, std::initializer_list<int> bits) {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(leaf, subleaf, &words[0], &words[1], &words[2], &words[3]) != 0 &&
         std::ranges::all_of(bits, [&](int bit) { return (words[word] >> bit & 1) != 0; });
}

/// Whether the system saves those sets of registers when it switches threads.
bool saves(unsigned sets) {
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & sets) == sets;
}

}  // namespace

CpuFeatures read_cpu_features() {
  constexpr int fma = 12, xgetbv = 27, avx = 28, f16c = 29, avx2 = 5, f = 16, dq = 17, bw = 30, vl = 31;
  CpuFeatures has;
  has.avx2 = has_bits(1, 0, 2, {fma, xgetbv, avx, f16c}) && saves(0x06) && has_bits(7, 0, 1, {avx2});
  has.avx_vnni = has.avx2 && has_bits(7, 1, 0, {4});
  has.avx512 = has.avx2 && saves(0xE0) && has_bits(7, 0, 1, {f, dq, bw, vl});
  has.avx512_vnni = has.avx512 && has_bits(7, 0, 2, {11});
  has.avx512_bf16 = has.avx512_vnni && has_bits(7, 1, 0, {5});
  return has;
}
#elif defined(__aarch64__) && defined(__APPLE__)
CpuFeatures read_cpu_features() { return {.neon_dot = true}; }  // All of Apple's have it.
#elif defined(__aarch64__) && defined(__linux__)
CpuFeatures read_cpu_features() { return {.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}; }
#else
CpuFeatures read_cpu_features() { return {}; }
#endif

long long read_level2_cache_size() {
#ifdef _WIN32
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (GetLogicalProcessorInformation(parts.data(), &bytes) == 0) return 0;
  for (const auto& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
#elif defined(__APPLE__)
  return sysctl_number("hw.perflevel0.l2cachesize") / std::max(sysctl_number("hw.perflevel0.cpusperl2"), 1LL);
#elif defined(_SC_LEVEL2_CACHE_SIZE)
  return std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L);
#else
  return 0;
#endif
}

}  // namespace tilewright::detail
