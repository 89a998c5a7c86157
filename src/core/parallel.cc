#include "core/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "core/check.h"

namespace tilewright {
namespace {

using detail::Index;

std::atomic<int> chosen_count{0};
std::atomic<bool> sharing_small_work{false};

// A child of fork() inherits OpenMP's record of a pool whose threads are gone, and would wait for them for ever.
std::atomic<bool> forked{false};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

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
  return chosen > 0 ? chosen : std::min(omp_get_max_threads(), max_threads);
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
  TaskQueue queue(tasks, workers);
  const auto work = [&](int worker) { queue.drain(worker, task); };
  if (threads.parallel_for()) {
    threads.parallel_for()(workers, std::cref(work));
  } else if (forked) {
    work(0);
  } else {
    // The team keeps its full size, because a smaller one makes OpenMP end threads and start them again later.
#pragma omp parallel num_threads(threads.count())
    if (omp_get_thread_num() < workers) work(omp_get_thread_num());
  }
}

}  // namespace tilewright
