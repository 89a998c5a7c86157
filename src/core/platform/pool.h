// The library's own threads, for where OpenMP cannot serve. One pool is shared by all callers. An idle thread spins
// briefly, so that it meets the next step of an operator awake, and then sleeps, so that it leaves its core to the
// program's other pools. It ends after two seconds without work.
#pragma once

#include <functional>

namespace tilewright::detail {

/// Calls work(0) on the calling thread, and offers work(1) to work(workers - 1) to the pool. An offer that no thread
/// has taken when work(0) returns is withdrawn, so any one call must be able to do all the work.
void run_on_pool(int workers, const std::function<void(int)>& work);

/// For a new child of fork(), in which the threads no longer exist.
void forget_pool();

}  // namespace tilewright::detail
