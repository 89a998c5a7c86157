#include "tilewright/machine.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "core/check.h"
#include "core/parallel.h"
#include "cpu/dispatch.h"

namespace tilewright {

double measure_peak(DType dtype, const Threads& threads, Isa isa) {
  using Clock = std::chrono::steady_clock;
  detail::require_type(is_float(dtype) || dtype == DType::i8, "measure_peak: the type must be a float or int8, got ",
                       dtype);
  const detail::Multiplier& multiplier = detail::multiplier_for(detail::kernels_for(isa), dtype, dtype);
  const int workers = threads.count();
  double best = 0;
  // The best of many trials of a few milliseconds, since other programs only ever slow one down.
  for (const auto stop = Clock::now() + std::chrono::milliseconds(100); best == 0 || Clock::now() < stop;) {
    std::atomic<double> per_worker = 0;
    const auto start = Clock::now();
    detail::for_each_task(threads, workers, workers,
                          [&](detail::Index, int) { per_worker = multiplier.spin(1 << 19); });
    best = std::max(best, workers * per_worker / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

std::string_view version() { return TILEWRIGHT_VERSION; }

}  // namespace tilewright
