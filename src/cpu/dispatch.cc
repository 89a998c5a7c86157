#include "cpu/dispatch.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/check.h"
#include "core/platform/cpu_features.h"

namespace tilewright {
namespace {

using detail::Kernels;

/// Adds the last entry again, with one multiplier replaced.
[[maybe_unused]] void extend(std::vector<Kernels>& entries, Isa isa, detail::Multiplier Kernels::*slot,
                             const detail::Multiplier& multiplier) {
  Kernels kernels = entries.back();
  kernels.isa = isa;
  kernels.*slot = multiplier;
  if (slot == &Kernels::i8) kernels.bounded_i8 = {};
  entries.push_back(kernels);
}

#if defined(__x86_64__) && !defined(TILEWRIGHT_PORTABLE_ONLY)
void add_x86(std::vector<Kernels>& entries, const detail::CpuFeatures& has) {
  if (has.avx2) entries.push_back(detail::avx2_kernels());
  if (has.avx_vnni) extend(entries, Isa::avx2_vnni, &Kernels::i8, detail::avx2_vnni_multiplier());
  if (has.avx512) entries.push_back(detail::avx512_kernels());
  if (has.avx512_vnni) extend(entries, Isa::avx512_vnni, &Kernels::i8, detail::avx512_vnni_multiplier());
  if (has.avx512_bf16) extend(entries, Isa::avx512_bf16, &Kernels::bf16, detail::avx512_bf16_multiplier());
}
#endif

/// What `find` first gave, which is never zero. Threads may each call it, since they take no lock: that of a static's
/// initialiser would stay locked in a child that is forked meanwhile.
template <class Find>
auto remembered(const Find& find) {
  using Value = decltype(find());
  static constinit std::atomic<Value> kept{};
  Value none{};
  if (kept == none) kept.compare_exchange_strong(none, find());
  return kept.load();
}

/// The kernel table: what this CPU can run, plainest first. It is never destroyed, so plans work during exit.
const std::vector<Kernels>& table() {
  return *remembered([] {
    auto* found = new std::vector<Kernels>{detail::portable_kernels()};
#ifdef TILEWRIGHT_PORTABLE_ONLY
#elif defined(__x86_64__)
    add_x86(*found, detail::read_cpu_features());
#elif defined(__aarch64__)
    found->push_back(detail::neon_kernels());
    if (detail::read_cpu_features().neon_dot)
      extend(*found, Isa::neon_dot, &Kernels::i8, detail::neon_dot_multiplier());
#endif
    return found;
  });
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
  static constexpr std::array<std::string_view, 9> names{"automatic",   "portable",    "avx2", "avx2_vnni", "avx512",
                                                         "avx512_vnni", "avx512_bf16", "neon", "neon_dot"};
  const auto index = static_cast<std::size_t>(isa);
  return index < names.size() ? names[index] : "unknown";
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (const Kernels& entry : table()) isas.push_back(entry.isa);
  return isas;
}

Isa default_isa() {
  return remembered([] {
    const char* forced = std::getenv("TILEWRIGHT_ISA");
    if (forced != nullptr && *forced != '\0') return kernels_named(forced, "TILEWRIGHT_ISA").isa;
    return table().back().isa;
  });
}

const Kernels& detail::kernels_for(Isa isa) {
  return kernels_named(name_of(isa == Isa::automatic ? default_isa() : isa), "the caller");
}

detail::Index detail::level2_cache_size() {
  return remembered([] {
    const Index reported = read_level2_cache_size();
    return reported > 0 ? std::clamp<Index>(reported, 256 << 10, 2 << 20) : Index{512} << 10;
  });
}

}  // namespace tilewright
