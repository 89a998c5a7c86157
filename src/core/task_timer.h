#pragma once

#include "core/integers.h"
#include "tilewright/tasks.h"

namespace tilewright::detail {

/// The ParallelFor of a TaskTimer. run_on_workers() looks for it, since only there are the single tasks known.
struct TimedTasks {
  static const TimedTasks* of(const Threads& threads) { return threads.parallel_for().target<TimedTasks>(); }

  void run(int workers, Index tasks, const std::function<void(Index, int)>& task) const;
  void operator()(int count, const std::function<void(int)>& task) const;

  TaskTimer* timer;
};

}  // namespace tilewright::detail
