#pragma once

#include <cstdint>
#include <functional>

#include "tilewright/threads.h"

namespace tilewright {

/// Calls task(0) ... task(count - 1) on the threads that an operator would use, in any order, and returns when all have
/// returned. Unlike an OpenMP region of the caller's own, it works in a child of fork(). `task` must not throw.
void run_tasks(std::int64_t count, const std::function<void(std::int64_t)>& task, const Threads& threads = {});

}  // namespace tilewright
