#pragma once

#include <algorithm>
#include <functional>

#include "core/integers.h"
#include "tilewright/threads.h"

namespace tilewright::detail {

/// Work below this many vector operations is not worth waking another thread for.
inline constexpr double least_work_per_thread = 12000;

/// How many of `threads` to use on `work` vector operations.
int workers_for(double work, const Threads& threads);

/// Makes workers_for() give every thread to any work, so that tests can split small problems.
void share_small_work(bool on);

void run_on_workers(const Threads& threads, int workers, Index tasks, const std::function<void(Index, int)>& task);

/// Calls task(index, worker) for each index below `tasks`. Calls that overlap in time have different workers, all below
/// `workers`. `task` must not throw. Nothing is allocated.
template <class Task>
void for_each_task(const Threads& threads, int workers, Index tasks, const Task& task) {
  if (workers > 1 && tasks > 1) {
    run_on_workers(threads, static_cast<int>(std::min<Index>(workers, tasks)), tasks, std::cref(task));
  } else {
    for (Index index = 0; index < tasks; ++index) task(index, 0);
  }
}

}  // namespace tilewright::detail
