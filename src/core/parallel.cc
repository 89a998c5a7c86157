#include "core/parallel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "core/check.h"
#include "core/platform/cpu_quota.h"
#include "core/platform/fork.h"
#include "core/platform/openmp.h"
#include "core/platform/pool.h"
#include "core/task_timer.h"

namespace tilewright {
namespace {

using detail::Index;

std::atomic<int> chosen_count{0};
std::atomic<bool> sharing_small_work{false};

bool count_is_in_environment() {
  const char* count = std::getenv("OMP_NUM_THREADS");
  return count != nullptr && *count != '\0';
}

// Read when the library is loaded, because a run allocates nothing.
const detail::CpuQuota quota = count_is_in_environment() ? detail::CpuQuota() : detail::read_cpu_quota();

/// Hands out task indices. Each worker starts on a stretch of its own, so that it meets the same data on every call and
/// neighbouring tasks share a cache, and then helps with the others' stretches.
class TaskQueue {
 public:
  TaskQueue(Index tasks, int workers) : count_(std::min(workers, max_stretches)) {
    for (int index = 0; index < count_; ++index) {
      Stretch& stretch = stretches_[static_cast<std::size_t>(index)];
      stretch.next = tasks * index / count_;
      stretch.end = tasks * (index + 1) / count_;
    }
  }

  void drain(int worker, const std::function<void(Index, int)>& task) {
    for (int visited = 0; visited < count_; ++visited) {
      Stretch& stretch = stretches_[static_cast<std::size_t>((worker + visited) % count_)];
      for (Index index = take(stretch); index < stretch.end; index = take(stretch)) task(index, worker);
    }
  }

 private:
  static constexpr int max_stretches = 64;

  struct alignas(detail::cache_line) Stretch {
    Index next;
    Index end;
  };

  static Index take(Stretch& stretch) { return __atomic_fetch_add(&stretch.next, 1, __ATOMIC_RELAXED); }

  std::array<Stretch, max_stretches> stretches_;
  int count_;
};

}  // namespace

void set_num_threads(int count) {
  detail::require(count >= 0 && count <= max_threads, "set_num_threads: the count must be from 0 to ", max_threads,
                  ", got ", count);
  chosen_count = count;
}

int num_threads() {
  const int chosen = chosen_count;
  return chosen > 0 ? chosen : std::min(quota.bound(detail::openmp_thread_count()), max_threads);
}

Threads::Threads(int count, ParallelFor parallel_for) : count_(count), parallel_for_(std::move(parallel_for)) {
  detail::require(count >= 1 && count <= max_threads, "Threads: the count must be from 1 to ", max_threads, ", got ",
                  count);
}

int detail::workers_for(double work, const Threads& threads) {
  if (sharing_small_work) return threads.count();
  if (work < 2 * least_work_per_thread) return 1;
  return static_cast<int>(std::min(work / least_work_per_thread, static_cast<double>(threads.count())));
}

void detail::share_small_work(bool on) { sharing_small_work = on; }

void detail::run_on_workers(const Threads& threads, int workers, Index tasks,
                            const std::function<void(Index, int)>& task) {
  if (const TimedTasks* timed = TimedTasks::of(threads)) return timed->run(workers, tasks, task);
  TaskQueue queue(tasks, workers);
  const auto work = [&](int worker) { queue.drain(worker, task); };
  if (threads.parallel_for()) {
    threads.parallel_for()(workers, std::cref(work));
  } else if (const int size = threads.count(); size == 1) {
    work(0);
  } else if (survived_fork() || !run_on_openmp(size, workers, std::cref(work))) {
    run_on_pool(workers, std::cref(work));
  }
}

void run_tasks(std::int64_t count, const std::function<void(std::int64_t)>& task, const Threads& threads) {
  detail::for_each_task(threads, threads.count(), count, [&](Index index, int) { task(index); });
}

}  // namespace tilewright
