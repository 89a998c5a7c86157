// GCC's OpenMP keeps a pool for each thread that has started a team. The thread that survives a fork() still has the
// record of its pool, whose threads are gone, and would wait for them for ever. Any library of the parent may have made
// that pool, and OpenMP cannot be asked. A thread that is started in the child has no such record.
#pragma once

#include <functional>
#include <mutex>

namespace tilewright::detail {

/// Whether the calling thread came through a fork(), even one made before this library was loaded.
bool survived_fork();

/// For the thread that survived_fork(). Calls `own` on it and `beside` on a thread that was started since the fork, and
/// waits for both. `beside` is left out if that thread cannot be started, or is busy with an outer call.
void run_beside(const std::function<void()>& own, const std::function<void()>& beside);

/// One for the whole library, to guard short bookkeeping. fork() waits for it, so a child never finds it taken.
std::mutex& bookkeeping_mutex();

}  // namespace tilewright::detail
