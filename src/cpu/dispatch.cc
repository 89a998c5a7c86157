#include "cpu/dispatch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/check.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tilewright {
namespace {

using detail::Kernels;

#ifdef __x86_64__
bool has_f16c() {
  std::array<unsigned, 4> words{};
  return __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) != 0 && (words[2] & bit_F16C) != 0;
}

void add_x86(std::vector<Kernels>& entries) {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) return;
  entries.push_back(detail::avx2_kernels());

  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return;
  }
  Kernels kernels = detail::avx512_kernels();
  entries.push_back(kernels);

  if (!__builtin_cpu_supports("avx512vnni")) return;
  kernels.isa = Isa::avx512_vnni;
  kernels.i8 = detail::avx512_vnni_multiplier();
  entries.push_back(kernels);

  if (!__builtin_cpu_supports("avx512bf16")) return;
  kernels.isa = Isa::avx512_bf16;
  kernels.bf16 = detail::avx512_bf16_multiplier();
  entries.push_back(kernels);
}
#endif

/// The kernel table: what this CPU can run, plainest first. It is never destroyed, so plans work during exit.
const std::vector<Kernels>& table() {
  static const auto* const entries = [] {
    auto* found = new std::vector<Kernels>{detail::portable_kernels()};
#ifdef __x86_64__
    add_x86(*found);
#endif
    return found;
  }();
  return *entries;
}

const Kernels& kernels_named(std::string_view name, std::string_view asker) {
  for (const Kernels& entry : table()) {
    if (name_of(entry.isa) == name) return entry;
  }
  std::string present;
  for (const Kernels& entry : table()) present += detail::join(present.empty() ? "" : ", ", name_of(entry.isa));
  detail::fail(asker, " asks for the instruction set '", name, "', but this machine has only ", present);
}

}  // namespace

std::string_view name_of(Isa isa) {
  static constexpr std::array<std::string_view, 7> names{"automatic",   "portable",    "avx2", "avx512",
                                                         "avx512_vnni", "avx512_bf16", "neon"};
  const auto index = static_cast<std::size_t>(isa);
  return index < names.size() ? names[index] : "unknown";
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const Kernels& entry : table()) isas.push_back(entry.isa);
  return isas;
}

Isa default_isa() {
  static const Isa chosen = [] {
    const char* forced = std::getenv("TILEWRIGHT_ISA");
    if (forced != nullptr && *forced != '\0') return kernels_named(forced, "TILEWRIGHT_ISA").isa;
    return table().back().isa;
  }();
  return chosen;
}

const Kernels& detail::kernels_for(Isa isa) {
  return kernels_named(name_of(isa == Isa::automatic ? default_isa() : isa), "the caller");
}

detail::Index detail::level2_cache_size() {
  static const Index size = [] {
    Index reported = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return reported > 0 ? std::clamp<Index>(reported, 256 << 10, 2 << 20) : Index{512} << 10;
  }();
  return size;
}

}  // namespace tilewright
