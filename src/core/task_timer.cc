#include "core/task_timer.h"

#include <algorithm>
#include <chrono>

namespace tilewright {

TaskTimer::TaskTimer(int count) : threads_(count, detail::TimedTasks{this}) {}

void detail::TimedTasks::run(int workers, Index tasks, const std::function<void(Index, int)>& task) const {
  std::vector<double> ends(static_cast<std::size_t>(workers));
  std::vector<double>& round = timer->rounds.emplace_back();
  round.reserve(static_cast<std::size_t>(tasks));
  for (Index index = 0; index < tasks; ++index) {
    const auto start = std::chrono::steady_clock::now();
    // Neighbours share a worker, whose buffers are then in the cache as they would be on a core of its own.
    task(index, static_cast<int>(index * workers / tasks));
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    round.push_back(seconds);
    *std::ranges::min_element(ends) += seconds;
    timer->saved_seconds += seconds;
  }
  timer->saved_seconds -= std::ranges::max(ends);
}

void detail::TimedTasks::operator()(int count, const std::function<void(int)>& task) const {
  if (count > 0) run(count, count, [&](Index index, int) { task(static_cast<int>(index)); });
}

}  // namespace tilewright
