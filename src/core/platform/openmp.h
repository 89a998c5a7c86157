// The OpenMP that the library is linked with or, if there is none, one that it has been told to share.
#pragma once

#include <functional>

namespace tilewright::detail {

/// Calls work(0) to work(workers - 1) on a team of `size`, or only the first few if OpenMP grants fewer threads.
/// Returns false, having called nothing, if there is no OpenMP.
bool run_on_openmp(int size, int workers, const std::function<void(int)>& work);

/// The calling thread's, as OpenMP has it or would have it.
int openmp_thread_count();

}  // namespace tilewright::detail
