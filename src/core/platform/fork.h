#pragma once

#include <mutex>

namespace tilewright::detail {

/// Whether the calling thread came through a fork(), even one made before this library was loaded.
///
/// GCC's OpenMP keeps a pool for each thread that has started a team. Such a thread still has the record of its pool,
/// whose threads are gone, and would wait for them for ever. Any library of the parent may have made that pool, and
/// OpenMP cannot be asked.
bool survived_fork();

/// One for the whole library, to guard short bookkeeping. fork() waits for it, so a child never finds it taken.
std::mutex& bookkeeping_mutex();

}  // namespace tilewright::detail
