#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tilewright/threads.h"

namespace tilewright {

/// Calls task(0) ... task(count - 1) on the threads that an operator would use, in any order, and returns when all have
/// returned. Unlike an OpenMP region of the caller's own, it works in a child of fork(). `task` must not throw.
void run_tasks(std::int64_t count, const std::function<void(std::int64_t)>& task, const Threads& threads = {});

/// Stands in for more cores than the machine has. A plan that is run on threads() cuts its work as for `count` threads,
/// and the calling thread does the tasks one by one. Contention for memory and caches is not modelled.
class TaskTimer {
 public:
  explicit TaskTimer(int count);
  TaskTimer(const TaskTimer&) = delete;
  TaskTimer& operator=(const TaskTimer&) = delete;

  [[nodiscard]] const Threads& threads() const { return threads_; }

  /// The seconds of each task so far, in each *round* of tasks that could have run at once.
  std::vector<std::vector<double>> rounds;
  /// How much sooner they would have ended if each had gone to the first thread that was free.
  double saved_seconds = 0;

 private:
  Threads threads_;
};

}  // namespace tilewright
